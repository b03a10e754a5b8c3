//! What a node says of itself in a handshake, and whom it lets in.

use leveret_engine::peer::Hello;

use crate::shard::Shard;

pub fn refusal_of_itself(name: &str) -> String {
    format!("node `{name}` is this one, or runs on a copy of its data directory")
}

impl Shard {
    pub fn hello(&self) -> Hello {
        let (settings, identity) = (&self.node.settings.cluster, self.node.identity());
        Hello {
            name: settings.node_name.clone(),
            id: identity.id,
            boot: identity.boot,
            cluster: self.node.founding.get().map(|founding| founding.cluster),
            versions: settings.versions,
            shard: self.index as u32,
        }
    }

    pub fn admit(&self, hello: &Hello) -> Result<(), String> {
        if hello.id == self.me() {
            return Err(refusal_of_itself(&hello.name));
        }
        let view = self.view();
        let roster = view.metadata.roster();
        let welcome = roster.check_welcome(hello.id, &hello.name, hello.versions.newest);
        welcome.and_then(|()| roster.check_boot(hello.id, hello.boot)).map_err(|refusal| refusal.reason)
    }
}
