use wadi_envelope::Quotas;

use super::Operator;
use crate::access::audit::audit;
use crate::access::{Tenant, tenants};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TenantInfo {
    pub name: String,
    /// What its keys and objects start with.
    pub prefix: String,
    pub is_suspended: bool,
    pub quotas: Quotas,
    pub kms_key: Option<String>,
}

impl From<Tenant> for TenantInfo {
    fn from(tenant: Tenant) -> Self {
        let (name, prefix) = (tenant.name().to_owned(), format!("{}/", tenant.scope));
        Self { name, prefix, is_suspended: tenant.is_suspended, quotas: tenant.quotas, kms_key: tenant.kms_key }
    }
}

impl Operator<'_> {
    pub async fn create_tenant(self, name: &str, quotas: Quotas, kms_key: Option<String>) -> Result<TenantInfo> {
        let tenant = tenants::create(&self.outside(), name, quotas, kms_key).await?;
        audit!("tenant_created", tenant = ?name, ?quotas, kms_key = ?tenant.kms_key);
        Ok(tenant.into())
    }

    pub async fn tenants(self) -> Result<Vec<TenantInfo>> {
        Ok(tenants::list(&self.outside()).await?.into_iter().map(TenantInfo::from).collect())
    }

    pub async fn set_suspended(self, name: &str, is_suspended: bool) -> Result<()> {
        tenants::change(&self.outside(), name, |tenant| tenant.is_suspended = is_suspended).await?;
        if is_suspended {
            audit!("tenant_suspended", tenant = ?name);
        } else {
            audit!("tenant_resumed", tenant = ?name);
        }
        Ok(())
    }
}
