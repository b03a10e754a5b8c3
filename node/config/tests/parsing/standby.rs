use crate::{clean, refused, warned};

#[test]
fn a_site_may_both_listen_and_dial() {
    let text = "standby.listeners.tcp.1 = 25673\nstandby.primary.1 = mq1:7\nstandby.primary.2 = [::1]:8\n\
                standby.vhosts.1 = /\nstandby.secret_file = /etc/secret";
    let standby = clean(text).standby;
    assert_eq!((standby.listeners[0].port, standby.primaries), (25673, vec![("mq1".into(), 7), ("::1".into(), 8)]));
    assert_eq!((standby.vhosts, standby.secret_file), (vec!["/".into()], Some("/etc/secret".into())));
}

#[test]
fn a_primary_needs_a_host_and_a_port_and_a_listener_its_own_address() {
    for address in ["mq1", "25673", "mq1:0"] {
        refused(&format!("standby.primary.1 = {address}"), "a host and a port");
    }
    refused("standby.listeners.tcp.1 = 5672", "repeats the address");
}

#[test]
fn the_other_keys_have_no_effect_by_themselves() {
    for line in ["standby.vhosts.1 = /", "standby.secret_file = a", "standby.tls = true"] {
        warned(line, "neither `standby.listeners.tcp.*` nor");
    }
}
