//! A receiver of spans over OTLP.

use std::{net::SocketAddr, sync::Arc};

use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    trace::v1::Span,
};
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
};
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};

use super::{eventually, fresh_ip};

#[derive(Clone, Default)]
struct Spans(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Spans {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes =
            request.into_inner().resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        self.0.lock().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

pub struct Collector {
    pub address: SocketAddr,
    spans: Spans,
    _runtime: Runtime,
}

impl Collector {
    pub fn start() -> Self {
        let (runtime, spans) =
            (Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap(), Spans::default());
        let listener = runtime.block_on(TcpListener::bind((fresh_ip(), 0))).unwrap();
        let address = listener.local_addr().unwrap();
        let service = TraceServiceServer::new(spans.clone());
        runtime.spawn(async {
            Server::builder().serve_with_incoming(service, TcpIncoming::from(listener)).await
        });
        Self { address, spans, _runtime: runtime }
    }

    pub fn spans(&self) -> Vec<Span> {
        self.spans.0.lock().clone()
    }

    #[track_caller]
    pub fn await_span(&self, name: &str) -> Span {
        eventually(|| {
            self.spans().into_iter().find(|span| span.name == name).ok_or(format!("no span is named {name}"))
        })
    }
}
