use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use tower::{BoxError, Layer};
use tower_coalesce::{Coalesce, CoalesceLayer, Timestamp, store::Redis};

struct Tenants {
    redis: Redis,
    all: Mutex<HashMap<String, Tenant>>,
}

#[derive(Default)]
struct Tenant {
    clock: Option<Arc<Coalesce>>,
    latest: Option<Timestamp>,
}

impl Tenants {
    async fn fresh(&self, name: &str) -> Result<Timestamp, BoxError> {
        // The `Arc` is held until the answer comes, which tells `evict_idle` of the call.
        let clock = self.clock(name)?;
        Ok(clock.fresh().await?)
    }

    fn clock(&self, name: &str) -> Result<Arc<Coalesce>, BoxError> {
        let mut all = self.all.lock().unwrap();
        let tenant = all.entry(name.to_owned()).or_default();
        if let Some(clock) = &tenant.clock {
            return Ok(clock.clone());
        }
        let sequence = self.redis.sequence(&format!("clock:{name}"))?;
        let clock = CoalesceLayer::new().close_on_regression(true).layer(sequence);
        if let Some(latest) = tenant.latest {
            clock.observe(latest);
        }
        Ok(tenant.clock.insert(Arc::new(clock)).clone())
    }

    fn evict_idle(&self) {
        for tenant in self.all.lock().unwrap().values_mut() {
            let unused = tenant.clock.as_mut().and_then(Arc::get_mut);
            if let Some(clock) = unused.filter(|clock| !clock.is_closed()) {
                *tenant = Tenant { latest: clock.latest(), clock: None };
            }
        }
    }
}
