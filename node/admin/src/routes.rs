//! Every route of the API, and the least that its user must be.
//!
//! A route with `{vhost}` also needs permissions there, unless its user is an administrator. What it does to queues and
//! exchanges is checked as for an AMQP client.

use futures_util::future::BoxFuture;

use crate::api::*;
use crate::call::Call;
use crate::reply::Answer;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    /// No login, as probes and load balancers expect.
    Nobody,
    Management,
    Policymaker,
    Monitoring,
    Administrator,
}

pub struct Route {
    pub method: &'static str,
    /// Below `/api`.
    pub path: &'static str,
    pub needs: Needs,
    pub handler: for<'a> fn(&'a Call) -> BoxFuture<'a, Answer>,
}

macro_rules! routes {
    ($($method:ident $($path:literal)|+ $needs:ident $handler:path;)*) => {
        pub static ROUTES: &[&[Route]] = &[$({
            fn handler(call: &Call) -> BoxFuture<'_, Answer> {
                Box::pin($handler(call))
            }
            &[$(Route { method: stringify!($method), path: $path, needs: Needs::$needs, handler }),+]
        }),*];
    };
}

routes! {
    GET "/overview" Management overview::get;
    GET "/whoami" Management users::who_am_i;
    GET "/version" Nobody features::version;
    GET "/auth" Nobody features::sign_in;
    DELETE "/reset" | "/reset/{node}" Administrator features::reset_statistics;
    GET "/extensions" | "/deprecated-features" | "/deprecated-features/used" Management features::none;
    GET "/feature-flags" Management features::flags;
    PUT "/feature-flags/{name}/enable" Administrator features::enable;
    GET "/cluster-name" Management parameters::get_cluster_name;
    PUT "/cluster-name" Administrator parameters::put_cluster_name;

    GET "/nodes" Monitoring nodes::list;
    GET "/nodes/{node}" Monitoring nodes::get;
    GET "/nodes/{node}/memory" Monitoring nodes::memory;
    GET "/nodes/{node}/memory/relative" Monitoring nodes::relative_memory;
    GET "/auth/attempts/{node}" Monitoring nodes::logins;
    GET "/auth/attempts/{node}/source" Monitoring nodes::logins_by_source;
    DELETE "/auth/attempts/{node}" | "/auth/attempts/{node}/source" Monitoring nodes::forget_logins;
    GET "/log-level" Monitoring nodes::get_log_level;
    PUT "/log-level" Administrator nodes::put_log_level;
    PUT "/node-limits" Administrator nodes::put_limits;

    GET "/health/checks/ready-to-serve-clients" Nobody health::ready;
    GET "/health/checks/is-in-service" Nobody health::in_service;
    GET "/health/checks/virtual-hosts" Management health::in_service;
    GET "/healthchecks/node" | "/aliveness-test/{vhost}" Management health::in_service;
    GET "/healthchecks/node/{node}" Management health::node_in_service;
    GET "/health/checks/metadata-store/initialized" Management health::metadata;
    GET "/health/checks/metadata-store/initialized/with-data" Management health::metadata_with_data;
    GET "/health/checks/below-node-connection-limit" Nobody health::below_connection_limit;
    GET "/health/checks/reached-target-cluster-size" Nobody health::cluster_size;
    GET "/health/checks/alarms" Management health::alarms;
    GET "/health/checks/local-alarms" Management health::local_alarms;
    GET "/health/checks/port-listener/{port}" Management health::port_listener;
    GET "/health/checks/protocol-listener/{protocols}" Management health::protocol_listener;
    GET "/health/checks/certificate-expiration/{within}/{unit}" Management health::certificates;
    GET "/health/checks/node-is-quorum-critical" Management health::quorum_critical;
    GET "/health/checks/quorum-queues-without-elected-leaders/all-vhosts"
        | "/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}"
        | "/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}"
        | "/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{pattern}"
        Management health::leaders;

    GET "/vhosts" Management vhosts::list;
    GET "/vhosts/{name}" Administrator vhosts::get;
    PUT "/vhosts/{name}" Administrator vhosts::put;
    DELETE "/vhosts/{name}" Administrator vhosts::delete;
    POST "/vhosts/{vhost}/deletion/protection" Administrator vhosts::protect;
    DELETE "/vhosts/{vhost}/deletion/protection" Administrator vhosts::protect;
    POST "/vhosts/{vhost}/start/{node}" Administrator vhosts::start;

    GET "/users" Administrator users::list;
    GET "/users/without-permissions" Administrator users::without_permissions;
    POST "/users/bulk-delete" Administrator users::delete_many;
    GET "/users/{name}" Administrator users::get;
    PUT "/users/{name}" Administrator users::put;
    DELETE "/users/{name}" Administrator users::delete;
    POST "/users/{name}/authenticate" Administrator users::authenticate;
    GET "/auth/hash_password/{password}" Administrator users::hash_password;

    GET "/permissions" | "/vhosts/{vhost}/permissions" | "/users/{user}/permissions" Administrator permissions::list;
    GET "/permissions/{vhost}/{user}" Administrator permissions::get;
    PUT "/permissions/{vhost}/{user}" Administrator permissions::put;
    DELETE "/permissions/{vhost}/{user}" Administrator permissions::delete;
    GET "/topic-permissions" | "/vhosts/{vhost}/topic-permissions" | "/users/{user}/topic-permissions"
        Administrator permissions::list_topics;
    GET "/topic-permissions/{vhost}/{user}" | "/topic-permissions/{vhost}/{user}/{exchange}"
        Administrator permissions::get_topics;
    PUT "/topic-permissions/{vhost}/{user}" | "/topic-permissions/{vhost}/{user}/{exchange}"
        Administrator permissions::put_topic;
    DELETE "/topic-permissions/{vhost}/{user}" | "/topic-permissions/{vhost}/{user}/{exchange}"
        Administrator permissions::delete_topics;

    GET "/vhost-limits" | "/vhost-limits/{vhost}" Management limits::of_vhosts;
    GET "/user-limits" | "/user-limits/{user}" Management limits::of_users;
    PUT "/vhost-limits/{vhost}/{name}" | "/user-limits/{user}/{name}" Administrator limits::change;
    DELETE "/vhost-limits/{vhost}/{name}" | "/user-limits/{user}/{name}" Administrator limits::change;

    GET "/policies" | "/policies/{vhost}" Management policies::list::<false>;
    GET "/policies/{vhost}/{name}" Policymaker policies::get::<false>;
    PUT "/policies/{vhost}/{name}" Policymaker policies::put::<false>;
    DELETE "/policies/{vhost}/{name}" Policymaker policies::delete::<false>;
    GET "/operator-policies" | "/operator-policies/{vhost}" Management policies::list::<true>;
    GET "/operator-policies/{vhost}/{name}" Administrator policies::get::<true>;
    PUT "/operator-policies/{vhost}/{name}" Administrator policies::put::<true>;
    DELETE "/operator-policies/{vhost}/{name}" Administrator policies::delete::<true>;

    GET "/parameters" | "/parameters/{component}" | "/parameters/{component}/{vhost}" Policymaker parameters::list;
    GET "/parameters/{component}/{vhost}/{name}" Policymaker parameters::get;
    PUT "/parameters/{component}/{vhost}/{name}" Policymaker parameters::put;
    DELETE "/parameters/{component}/{vhost}/{name}" Policymaker parameters::delete;
    GET "/parameters/{component}/{vhost}/{name}/pause" Policymaker links::get_parameter_pause;
    PUT "/parameters/{component}/{vhost}/{name}/pause" Policymaker links::pause_parameter;
    DELETE "/parameters/{component}/{vhost}/{name}/pause" Policymaker links::pause_parameter;
    GET "/global-parameters" Policymaker parameters::list_global;
    GET "/global-parameters/{name}" Policymaker parameters::get_global;
    PUT "/global-parameters/{name}" Policymaker parameters::put_global;
    DELETE "/global-parameters/{name}" Policymaker parameters::delete_global;

    GET "/shovels" | "/shovels/{vhost}" Monitoring links::list::<false>;
    GET "/shovels/vhost/{vhost}/{name}" Monitoring links::get_shovel;
    DELETE "/shovels/vhost/{vhost}/{name}" Policymaker links::delete_shovel;
    DELETE "/shovels/vhost/{vhost}/{name}/restart" Monitoring links::restart::<false>;
    PUT "/shovels/vhost/{vhost}/{name}/pause" Policymaker links::pause::<false>;
    DELETE "/shovels/vhost/{vhost}/{name}/pause" Policymaker links::pause::<false>;
    DELETE "/shovels/static/{name}/restart" Administrator links::restart::<false>;
    PUT "/shovels/static/{name}/pause" Administrator links::pause::<false>;
    DELETE "/shovels/static/{name}/pause" Administrator links::pause::<false>;
    GET "/federation-links" | "/federation-links/{vhost}" Monitoring links::list::<true>;
    GET "/federation-links/state/down" | "/federation-links/{vhost}/state/down" Monitoring links::list_down;
    DELETE "/federation-links/vhost/{vhost}/{id}/restart" | "/federation-links/vhost/{vhost}/{id}/{node}/restart"
        Monitoring links::restart::<true>;
    PUT "/federation-links/vhost/{vhost}/{id}/pause" Policymaker links::pause::<true>;
    DELETE "/federation-links/vhost/{vhost}/{id}/pause" Policymaker links::pause::<true>;

    GET "/definitions" | "/all-configuration" | "/definitions/{vhost}" Administrator export::get;
    POST "/definitions" | "/all-configuration" | "/definitions/{vhost}" Administrator import::post;

    GET "/exchanges" | "/exchanges/{vhost}" Management exchanges::list;
    GET "/exchanges/{vhost}/{name}" Management exchanges::get;
    PUT "/exchanges/{vhost}/{name}" Management exchanges::put;
    DELETE "/exchanges/{vhost}/{name}" Management exchanges::delete;
    POST "/exchanges/{vhost}/{name}/publish" Management messages::publish;

    GET "/queues" | "/queues/detailed" | "/queues/{vhost}" Management queues::list;
    GET "/queues/{vhost}/{name}" Management queues::get;
    PUT "/queues/{vhost}/{name}" Management queues::put;
    DELETE "/queues/{vhost}/{name}" Management queues::delete;
    DELETE "/queues/{vhost}/{name}/contents" Management queues::purge;
    POST "/queues/{vhost}/{name}/get" Management messages::get;
    GET "/queues/{vhost}/{name}/messages" Management messages::browse;
    POST "/queues/{vhost}/{name}/move-back" Management messages::move_back;

    GET "/bindings" | "/bindings/{vhost}" Management bindings::list;
    GET "/queues/{vhost}/{name}/bindings" Management bindings::to_queue;
    GET "/exchanges/{vhost}/{name}/bindings/source" Management bindings::from_exchange;
    GET "/exchanges/{vhost}/{name}/bindings/destination" Management bindings::to_exchange;
    GET "/bindings/{vhost}/e/{source}/{destination_type}/{destination}" Management bindings::between;
    POST "/bindings/{vhost}/e/{source}/{destination_type}/{destination}" Management bindings::post;
    GET "/bindings/{vhost}/e/{source}/{destination_type}/{destination}/{key}" Management bindings::get;
    DELETE "/bindings/{vhost}/e/{source}/{destination_type}/{destination}/{key}" Management bindings::delete;

    GET "/connections" | "/vhosts/{vhost}/connections" | "/connections/username/{user}" Management connections::list;
    GET "/connections/{connection}" Management connections::get;
    DELETE "/connections/{connection}" | "/connections/username/{user}" Management connections::close;
    GET "/channels" | "/vhosts/{vhost}/channels" | "/connections/{connection}/channels" Management channels::list;
    GET "/channels/{channel}" Management channels::get;
    GET "/consumers" | "/consumers/{vhost}" Management channels::consumers;

    GET "/stream/connections" | "/stream/connections/{vhost}" Management streams::list_connections;
    GET "/stream/connections/{vhost}/{connection}" Management streams::connection;
    DELETE "/stream/connections/{vhost}/{connection}" Management streams::connection;
    GET "/stream/publishers" | "/stream/publishers/{vhost}" | "/stream/publishers/{vhost}/{name}"
        | "/stream/connections/{vhost}/{connection}/publishers" Management streams::publishers;
    GET "/stream/consumers" | "/stream/consumers/{vhost}" | "/stream/connections/{vhost}/{connection}/consumers"
        Management streams::consumers;
    PUT "/stream/super-streams/{vhost}/{name}" Management streams::put_super_stream;
    DELETE "/stream/super-streams/{vhost}/{name}" Management streams::delete_super_stream;
    GET "/stream/{vhost}/{name}/tracking" Management streams::tracking;
    PUT "/stream/{vhost}/{name}/tracking" Management streams::store_offset;
    GET "/stream/{vhost}/{name}/status" Management streams::status;

    GET "/queues/quorum/{vhost}/{name}/status" Management replicas::status;
    POST "/queues/quorum/{vhost}/{name}/replicas/add" Administrator replicas::change;
    DELETE "/queues/quorum/{vhost}/{name}/replicas/delete" Administrator replicas::change;
    POST "/queues/quorum/replicas/on/{node}/grow" Administrator replicas::grow;
    DELETE "/queues/quorum/replicas/on/{node}/shrink" Administrator replicas::shrink;
    POST "/rebalance/queues" Administrator replicas::rebalance;

    GET "/cluster" Monitoring cluster::status;
    GET "/cluster/quorum-critical" Monitoring cluster::quorum_critical;
    POST "/cluster/{operation}" Administrator cluster::operate;
    GET "/standby" Monitoring standby::status;
    POST "/standby/{operation}" Administrator standby::operate;
}
