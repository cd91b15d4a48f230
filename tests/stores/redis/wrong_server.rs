//! URLs that lead to another kind of server than they name.

use tower_coalesce::store::{ErrorKind, Redis};

use crate::common::DeadPort;
use crate::common::checks::{PASSWORD, assert_fails, fails_at_once};
use crate::common::redis::{SERVICE, Site, VOLATILE, sentinel_url};

const SINGLE: &str = "redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]";
const SENTINEL: &str = "redis+sentinel://[[USER]:PASSWORD@]HOST[:26379][,HOST…]/SERVICE";
const CLUSTER: &str = "redis+cluster://[[USER]:PASSWORD@]HOST[:PORT][,HOST…]";

#[tokio::test]
#[ignore = "needs Debian's redis-server"]
async fn error_shows_the_right_form() {
    let ([single, sentinel, node], bus) = ([(); 3].map(|()| Site::new()), DeadPort::new());
    let _servers = tokio::join!(
        single.start(VOLATILE),
        sentinel.start_sentinel(single.port.number(), ""),
        node.start_cluster_node(&bus, &[]),
    );
    let as_cluster = |site: &Site| site.url().replace("redis:", "redis+cluster:");
    let as_sentinel = |site: &Site| sentinel_url(&[site.port.number()]);
    for (url, form) in [
        (sentinel.url(), SENTINEL),
        (sentinel.url() + "/3", SENTINEL),
        (as_cluster(&sentinel), SENTINEL),
        (node.url(), CLUSTER),
        (node.url() + "/3", CLUSTER),
        (as_sentinel(&node), CLUSTER),
        (as_cluster(&single), SINGLE),
        (as_sentinel(&single), SINGLE),
        // The password is only for the data servers.
        (as_sentinel(&single).replace(&format!("?sentinel_password={PASSWORD}"), ""), SINGLE),
    ] {
        let store = Redis::new(&url, "clock").unwrap().hybrid(true);
        fails_at_once(&store, form).await;
        let error = store.check().await.unwrap_err();
        assert!(error.to_string().contains(form), "{url}: {error}");
    }

    let unknown = Redis::new(&as_sentinel(&sentinel).replace(SERVICE, "other"), "clock");
    let unknown = unknown.unwrap().hybrid(true);
    fails_at_once(&unknown, "no service named \"other\"").await;
    assert_fails(unknown.check().await, ErrorKind::Config, SENTINEL);
}
