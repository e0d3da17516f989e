//! Spans over OTLP, made from samples after their requests have ended.

use std::{io, time::SystemTime};

use opentelemetry::{
    Context, KeyValue,
    trace::{
        Span, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, TraceFlags, TraceState,
        TracerProvider,
    },
};
use opentelemetry_otlp::{
    SpanExporter, WithExportConfig, WithTonicConfig, tonic_types::transport::ClientTlsConfig,
};
use opentelemetry_sdk::{
    Resource,
    trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracer, SdkTracerProvider},
};

use crate::{
    admission::Signal,
    config,
    moment::Moment,
    session::samples::{Sample, TraceParent},
};

/// Room for two seconds of the most that is ever traced.
const MAX_QUEUED_SPANS: usize = 6144;

#[derive(Debug)]
pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    #[cfg(feature = "fleet")]
    sample: f64,
}

impl Traces {
    /// It needs a runtime.
    pub fn start(settings: &config::Traces) -> io::Result<Self> {
        let mut exporter = SpanExporter::builder().with_tonic().with_endpoint(&settings.endpoint);
        if settings.endpoint.starts_with("https:") {
            exporter = exporter.with_tls_config(ClientTlsConfig::new().with_enabled_roots());
        }
        let exporter = exporter.build().map_err(io::Error::other)?;
        let batches = BatchConfigBuilder::default().with_max_queue_size(MAX_QUEUED_SPANS).build();
        let processor = BatchSpanProcessor::builder(exporter).with_batch_config(batches).build();
        let mut resource = Resource::builder();
        if std::env::var_os("OTEL_SERVICE_NAME").is_none() {
            resource = resource.with_service_name(env!("CARGO_PKG_NAME"));
        }
        let provider = SdkTracerProvider::builder()
            .with_span_processor(processor)
            .with_resource(resource.build())
            .build();
        Ok(Self {
            tracer: provider.tracer(env!("CARGO_PKG_NAME")),
            provider,
            #[cfg(feature = "fleet")]
            sample: settings.sample,
        })
    }

    /// A span that lasts until it is dropped, if its trace is sampled, and what its children name it by.
    #[cfg(feature = "fleet")]
    pub fn begin(
        &self,
        name: &'static str,
        kind: SpanKind,
        parent: Option<TraceParent>,
    ) -> Option<(impl Span + use<>, TraceParent)> {
        parent.map_or_else(|| fastrand::f64() * 100.0 < self.sample, |parent| parent.sampled).then_some(())?;
        let span = SpanBuilder::from_name(name)
            .with_kind(kind)
            .start_with_context(&self.tracer, &Self::context(parent));
        let trace = span.span_context().trace_id().to_bytes();
        let id = span.span_context().span_id().to_bytes();
        Some((
            span,
            TraceParent { trace: u128::from_be_bytes(trace), span: u64::from_be_bytes(id), sampled: true },
        ))
    }

    fn context(parent: Option<TraceParent>) -> Context {
        parent.map_or_else(Context::new, |TraceParent { trace, span, .. }| {
            let parent =
                SpanContext::new(trace.into(), span.into(), TraceFlags::SAMPLED, true, TraceState::NONE);
            Context::new().with_remote_span_context(parent)
        })
    }

    /// `now` must be the present.
    pub(super) fn export(&self, sample: &Sample, now: Moment) {
        let present = SystemTime::now();
        let time = |moment: Moment| present - (now - moment);
        let begin = |name, kind, at, attributes: Vec<KeyValue>, parent: &Context| {
            let builder = SpanBuilder::from_name(name).with_kind(kind).with_start_time(time(at));
            builder.with_attributes(attributes).start_with_context(&self.tracer, parent)
        };
        let mut attributes = vec![
            KeyValue::new("db.system.name", "cassandra"),
            KeyValue::new("db.query.text", sample.statement.outline.to_string()),
            KeyValue::new("client.address", sample.client.to_string()),
            KeyValue::new("cql_throttle.tenant", sample.tenant.to_string()),
            KeyValue::new("cql_throttle.statement", sample.digest().to_string()),
            KeyValue::new("cql_throttle.outcome", sample.outcome()),
        ];
        attributes.extend(sample.limit.map(|limit| KeyValue::new("cql_throttle.limit", limit.to_string())));
        let mut request = begin(
            "request",
            SpanKind::Server,
            sample.arrived,
            attributes,
            &Self::context(sample.choice.parent),
        );
        let inside = Context::new().with_remote_span_context(request.span_context().clone());

        let left_queue = sample.sent.unwrap_or(sample.ended);
        begin("queue", SpanKind::Internal, sample.arrived, Vec::new(), &inside)
            .end_with_timestamp(time(left_queue));
        if let Some(sent) = sample.sent {
            let node = vec![KeyValue::new("cql_throttle.node", sample.node.to_string())];
            begin("node", SpanKind::Client, sent, node, &inside).end_with_timestamp(time(sample.ended));
        }
        if !matches!(
            sample.signal,
            Some(Signal::Result | Signal::ReadLate | Signal::Backpressure | Signal::Tombstones)
        ) {
            request.set_status(Status::error(if sample.sent.is_some() {
                "the node answered with an error"
            } else {
                "refused"
            }));
        }
        request.end_with_timestamp(time(sample.ended));
    }

    /// Sends what is left. It blocks, so the runtime must go on in another thread.
    pub fn stop(&self) {
        if let Err(error) = self.provider.shutdown() {
            tracing::warn!(%error, "the last spans were not sent");
        }
    }
}
