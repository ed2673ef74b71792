use bytes::Bytes;
use wadi_envelope::Quotas;
use wadi_protocol::ErrorCode;

use super::Operator;
use crate::access::audit::audit;
use crate::access::{Tenant, erasure, quotas, tenants, users};
use crate::error::{Error, Result};
use crate::parts::upload_name;
use crate::{cluster, topics};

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

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TenantUsage {
    pub cluster_id: String,
    pub users: usize,
    pub topics: usize,
    pub partitions: u64,
    pub stored_bytes: u64,
}

impl From<Tenant> for TenantInfo {
    fn from(tenant: Tenant) -> Self {
        let (name, prefix) = (tenant.name().to_owned(), format!("{}/", tenant.scope));
        Self { name, prefix, is_suspended: tenant.is_suspended, quotas: tenant.quotas, kms_key: tenant.kms_key }
    }
}

impl Operator<'_> {
    pub async fn create_tenant(self, name: &str, quotas: Quotas, kms_key: Option<String>) -> Result<TenantInfo> {
        self.try_key(kms_key.as_deref()).await?;
        let tenant = tenants::create(&self.outside(), name, quotas, kms_key).await?;
        audit!("tenant_created", tenant = ?name, ?quotas, kms_key = ?tenant.kms_key);
        Ok(tenant.into())
    }

    pub async fn tenants(self) -> Result<Vec<TenantInfo>> {
        Ok(tenants::list(&self.outside()).await?.into_iter().map(TenantInfo::from).collect())
    }

    pub async fn describe_tenant(self, name: &str) -> Result<(TenantInfo, TenantUsage)> {
        let cx = self.inside(name).await?;
        let topics = topics::list(&cx).await?;
        let usage = TenantUsage {
            cluster_id: cluster::id(&cx).await?,
            users: users::list(&cx).await?.len(),
            topics: topics.len(),
            partitions: quotas::partition_count(&topics),
            stored_bytes: quotas::measure_bytes(&cx, &topics).await?,
        };
        Ok((cx.tenant().clone().into(), usage))
    }

    pub async fn change_quotas(self, name: &str, mut change: impl FnMut(&mut Quotas)) -> Result<()> {
        let tenant = tenants::change(&self.outside(), name, |tenant| change(&mut tenant.quotas)).await?;
        audit!("quotas_changed", tenant = ?name, quotas = ?tenant.quotas);
        Ok(())
    }

    /// For the objects that are written from now on.
    pub async fn set_kms_key(self, name: &str, kms_key: Option<String>) -> Result<()> {
        self.try_key(kms_key.as_deref()).await?;
        tenants::change(&self.outside(), name, |tenant| tenant.kms_key.clone_from(&kms_key)).await?;
        audit!("kms_key_changed", tenant = ?name, ?kms_key);
        Ok(())
    }

    /// Frees the name and erases the data. Upkeep finishes that if this is interrupted, and removes late writes.
    pub async fn delete_tenant(self, name: &str) -> Result<()> {
        let cx = self.inside(name).await?;
        erasure::unlist(&cx).await?;
        audit!("tenant_deleted", tenant = ?name);
        let mut progress = Some(erasure::Progress::default());
        while let Some(from) = progress {
            progress = erasure::step(&self.outside().switch_to(cx.tenant().clone()), from).await?;
        }
        Ok(())
    }

    /// A key that does not work would otherwise fail the tenant's every write.
    async fn try_key(self, kms_key: Option<&str>) -> Result<()> {
        let Some(kms_key) = kms_key else { return Ok(()) };
        let cx = self.outside().switch_to(Tenant { kms_key: Some(kms_key.to_owned()), ..Tenant::implicit() });
        let probe = upload_name(cx.timed_id(), "probe");
        cx.storage().put_blob(&probe, Bytes::new()).await.map_err(|cause| {
            Error::kafka(ErrorCode::INVALID_CONFIG, format!("cannot write with the KMS key {kms_key:?}: {cause}"))
        })?;
        cx.storage().delete_blobs(&[probe]).await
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
