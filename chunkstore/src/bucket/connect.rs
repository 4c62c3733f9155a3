//! Connects to an S3-compatible store, and makes sure that it can fence a log.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::SpawnedReqwestConnector;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    BackoffConfig, ClientConfigKey, Error as ObjectError, ObjectStoreExt, PutMode, RetryConfig,
};
use tokio::runtime::Handle;

use super::BucketStore;
use crate::{Error, Result};

/// Callers retry for themselves, and need to hear of trouble soon so as to turn new writes away.
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(20),
        max_backoff: Duration::from_millis(200),
        base: 2.0,
    },
    max_retries: 2,
    retry_timeout: Duration::from_secs(5),
};

impl BucketStore {
    /// The store at `s3://BUCKET/PREFIX`. `settings` are `AWS_*` variables and their values, as
    /// the `object_store` crate reads them. Others are ignored.
    pub fn at_url(url: &str, settings: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let wrong = |problem: &dyn ToString| Error::failed(url, problem.to_string());
        let place = url.strip_prefix("s3://").ok_or_else(|| wrong(&"use s3://BUCKET/PREFIX"))?;
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let prefix = Path::parse(prefix).map_err(|error| wrong(&error))?;
        // This fails only if the program has chosen a provider already.
        #[allow(deprecated, reason = "the other provider takes minutes to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = (AmazonS3Builder::new().with_retry(RETRIES))
            // Or a connection opened by a compaction would carry log frames on its busy thread.
            .with_http_connector(SpawnedReqwestConnector::new(Handle::current()))
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ConnectTimeout), "2s");
        for (name, value) in settings.into_iter().filter(|(name, _)| name.starts_with("AWS_")) {
            if let Ok(key) = name.to_ascii_lowercase().parse() {
                builder = builder.with_config(key, value);
            }
        }
        let objects = builder.with_bucket_name(bucket).build().map_err(|error| wrong(&error))?;
        Ok(Self::new(Arc::new(PrefixStore::new(objects, prefix))))
    }

    /// Checks that the bucket can be written, and honours create-if-absent. `nonce` must differ
    /// from that of any other server that is checking.
    pub async fn verify(&self, nonce: u64) -> Result<()> {
        let probe = Path::from(format!("probes/{nonce}"));
        let create = || self.objects.put_opts(&probe, "probe".into(), PutMode::Create.into());
        let refuse = |problem: String| Err(Error::failed("the store", problem));
        let mut outcome = create().await;
        if outcome.is_ok() {
            outcome = create().await;
            let _ = self.objects.delete(&probe).await;
        }
        match outcome {
            Err(ObjectError::AlreadyExists { .. }) => Ok(()),
            Ok(_) | Err(ObjectError::NotImplemented { .. } | ObjectError::NotSupported { .. }) => refuse(
                "it ignores create-if-absent (If-None-Match), without which a failover can lose writes"
                    .into(),
            ),
            Err(error @ ObjectError::NotFound { .. }) => {
                refuse(format!("the bucket does not exist ({error})"))
            }
            Err(error @ (ObjectError::PermissionDenied { .. } | ObjectError::Unauthenticated { .. })) => {
                refuse(format!("it refuses the credentials in the AWS_* variables ({error})"))
            }
            Err(error) => Err(super::unreachable("the store", error)),
        }
    }
}
