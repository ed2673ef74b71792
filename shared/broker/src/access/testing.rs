use wadi_envelope::{CallBody, Login, LoginStep, Quotas, ReplyBody};

use crate::testing::{Cluster, Node};
use crate::{NewUser, Role, Secret};

pub const PASSWORD: &str = "correct horse";

impl Cluster {
    pub fn with_authentication() -> Self {
        let mut cluster = Self::new();
        cluster.settings.authentication = true;
        cluster
    }

    /// A node whose calls are those of a new user. The tenant is made if need be.
    pub async fn user(&self, tenant: &str, name: &str, is_admin: bool) -> Node {
        let mut node = self.node().await;
        let operator = node.broker.operator();
        let role = if is_admin { Role::Admin } else { Role::User };
        let _exists = operator.create_tenant(tenant, Quotas::default(), None).await;
        operator.create_user(NewUser { tenant, name, role, password: Some(Secret::new(PASSWORD)) }).await.unwrap();
        node.grants = vec![node.log_in_plain(&format!("{tenant}/{name}"), PASSWORD).await.session.unwrap().grant];
        node
    }
}

impl Node {
    pub async fn log_in(&self, login: Login) -> LoginStep {
        match self.call(CallBody::Login(login)).await.body {
            Some(ReplyBody::Login(step)) => step,
            other => panic!("expected a login step, not {other:?}"),
        }
    }

    pub async fn log_in_plain(&self, name: &str, password: &str) -> LoginStep {
        let message = format!("\0{name}\0{password}").into();
        self.log_in(Login { mechanism: "PLAIN".to_owned(), message, ..Login::default() }).await
    }
}
