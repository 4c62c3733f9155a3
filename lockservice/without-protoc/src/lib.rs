//! Lets `etcd-client` build on a machine that has no `protoc`.
//!
//! Its build script calls `tonic-prost-build`, which runs `protoc`. The workspace patches in this
//! crate instead. It has the three calls that the script makes, and parses with `protox`.

use std::error::Error;

use prost_build::{Config, Service, ServiceGenerator};
use tonic_build::{CodeGenBuilder, manual};

/// Generates messages and gRPC clients.
pub struct Builder;

/// Starts a build.
pub fn configure() -> Builder {
    Builder
}

impl Builder {
    /// Servers are never generated: Tabella is only a client of etcd.
    pub fn build_server(self, _enable: bool) -> Self {
        self
    }

    /// Writes the Rust code for `files` to Cargo's output folder.
    pub fn compile_protos(self, files: &[&str], includes: &[&str]) -> Result<(), Box<dyn Error>> {
        let descriptors = protox::compile(files, includes)?;
        Ok(Config::new().service_generator(Box::new(self)).compile_fds(descriptors)?)
    }
}

impl ServiceGenerator for Builder {
    fn generate(&mut self, service: Service, code: &mut String) {
        let mut stub = manual::Service::builder().name(&service.name).package(&service.package);
        for rpc in &service.methods {
            let mut method = manual::Method::builder()
                .name(&rpc.name)
                .route_name(&rpc.proto_name)
                .input_type(format!("super::{}", rpc.input_type))
                .output_type(format!("super::{}", rpc.output_type))
                .codec_path("tonic_prost::ProstCodec");
            if rpc.client_streaming {
                method = method.client_streaming();
            }
            if rpc.server_streaming {
                method = method.server_streaming();
            }
            stub = stub.method(method.build());
        }
        let client = CodeGenBuilder::new().generate_client(&stub.build(), "").to_string();
        // A service has one name in Rust and another in routes, such as `Kv` and `KV`.
        let route = |name: &str| format!("{}.{name}", service.package);
        code.push_str(&client.replace(&route(&service.name), &route(&service.proto_name)));
    }
}
