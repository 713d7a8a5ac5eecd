//! Metrics for Prometheus. At each scrape, prometheus-client encodes what the tasks last published.

mod server;

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeGaugeValue, EncodeLabelSet, MetricEncoder,
};
pub use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub(crate) use self::server::serve;

/// The answer to one scrape. Begin each metric once, and add all its samples before the next.
pub struct Page<'e>(DescriptorEncoder<'e>);

pub struct Metric<'p>(MetricEncoder<'p>);

impl Page<'_> {
    pub fn gauge(&mut self, name: &'static str, help: &str) -> Result<Metric<'_>, fmt::Error> {
        self.metric(name, MetricType::Gauge, help)
    }

    pub fn counter(&mut self, name: &'static str, help: &str) -> Result<Metric<'_>, fmt::Error> {
        self.metric(name, MetricType::Counter, help)
    }

    pub fn metric(
        &mut self,
        name: &'static str,
        kind: MetricType,
        help: &str,
    ) -> Result<Metric<'_>, fmt::Error> {
        self.0.encode_descriptor(name, help, None, kind).map(Metric)
    }
}

impl Metric<'_> {
    pub fn sample(&mut self, labels: &[(&str, &str)], value: impl EncodeGaugeValue) -> fmt::Result {
        self.samples([(&labels, Some(value))])
    }

    /// Leaves out each sample that has no value.
    pub fn samples<'l>(
        &mut self,
        samples: impl IntoIterator<
            Item = (&'l (impl EncodeLabelSet + 'l), Option<impl EncodeGaugeValue>),
        >,
    ) -> fmt::Result {
        let mut present = samples.into_iter().filter_map(|(labels, value)| Some((labels, value?)));
        // Also for a counter: `encode_counter` appends `_total`, which dcgm-exporter's names lack.
        present.try_for_each(|(labels, value)| self.0.encode_family(labels)?.encode_gauge(&value))
    }

    /// The only sample of a metric without labels.
    pub fn value(mut self, value: impl EncodeGaugeValue) -> fmt::Result {
        self.sample(&[], value)
    }

    pub fn flag(self, is_set: bool) -> fmt::Result {
        self.value(u32::from(is_set))
    }
}

struct PageWriter<F>(F);

impl<F> fmt::Debug for PageWriter<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PageWriter")
    }
}

impl<F: Fn(&mut Page) -> fmt::Result + Send + Sync + 'static> Collector for PageWriter<F> {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        self.0(&mut Page(encoder))
    }
}

fn registry(write: impl Fn(&mut Page) -> fmt::Result + Send + Sync + 'static) -> Registry {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(PageWriter(write)));
    registry
}

/// This encoder leaves names as they are. Without its `# EOF`, the text is in Prometheus's format.
fn encode(registry: &Registry) -> Result<String, fmt::Error> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode_registry(&mut text, registry).map(|()| text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_value_is_escaped() {
        let page = registry(|page| page.gauge("a", "A.")?.sample(&[("x", "\\\"} 1\nb")], 0.5));
        assert_eq!(encode(&page).unwrap().lines().last(), Some(r#"a{x="\\\"} 1\nb"} 0.5"#));
    }

    #[test]
    fn a_counter_keeps_its_exact_name() {
        let page = registry(|page| page.counter("DCGM_B", "B.")?.value(2));
        assert_eq!(encode(&page).unwrap(), "# HELP DCGM_B B.\n# TYPE DCGM_B counter\nDCGM_B 2\n");
    }
}
