//! The keys that all network sinks have.

use std::num::NonZeroUsize;

use serde::Deserialize;

use super::compose::Format;
use super::encode::body::{BodyTemplate, Escaping};
use crate::model::time::Span;
use crate::plan::{Batching, Sending};
use crate::settings::{ByteSize, Finite, Result, Setting, Spanned, Text, at_least, error_at, only_for, plain, value};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct SendingKeys {
    /// Send many records at once; see [`batch`](#batch). Default: batches for `http` without a `body`, and else none.
    pub batch: Setting<BatchTable>,
    /// A [template](templates.md) of the message, in place of `format`.
    pub body: Setting<String>,
    /// What `body` makes, which decides how values are [escaped](templates.md#escaping). Default: JSON or plain text,
    /// as it begins.
    content_type: Setting<String>,
    /// Compress each message. Default: `false`.
    pub gzip: Setting<bool>,
    /// The most messages a second, such as `50` or `0.1`. Default: as many as upstream takes.
    rate_limit: Setting<Finite>,
    /// Drop a record that [has waited longer](sinks.md#commands-and-states).
    max_age: Setting<Text<Span>>,
    /// `"latest"` drops a record that [a newer one of its key replaces](sinks.md#commands-and-states). Default:
    /// `"all"`.
    pub keep: Setting<Keep>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(super) enum Keep {
    All,
    Latest,
}

impl SendingKeys {
    pub fn compile(&self) -> Result<Sending> {
        if let Some(rate) = self.rate_limit.as_ref().filter(|rate| rate.get_ref().0 < 0.000_01) {
            return error_at(rate, "this is a number of messages a second, and at least 0.00001");
        }
        Ok(Sending {
            batching: self.batch.as_ref().map(|batch| batch.get_ref().compile()).transpose()?,
            rate_limit: self.rate_limit.as_ref().map(|rate| rate.get_ref().0),
            max_age: at_least(&self.max_age, Span::SECOND)?,
            keeps_latest: plain(&self.keep) == Some(Keep::Latest),
            keeps_each_field: false,
            retains: false,
        })
    }

    /// The format of `body`, if there is one. `header` is a content type that is set in another way.
    pub fn template<T>(&self, format: &Setting<T>, header: Option<Spanned<String>>) -> Result<Option<Format>> {
        only_for(&self.content_type, self.body.is_some(), "a `body`")?;
        let Some(body) = &self.body else { return Ok(None) };
        if let Some(format) = format {
            return error_at(format, "`body` takes the place of this; remove one of them");
        }
        if let (Some(header), Some(_)) = (&header, &self.content_type) {
            return error_at(header, "`content_type` sets this header; remove one of them");
        }
        let content_type = self.content_type.clone().or(header).map(|setting| match Escaping::of(setting.get_ref()) {
            Ok(escaping) => Ok((setting.get_ref().as_str().into(), escaping)),
            Err(message) => error_at(&setting, message),
        });
        let template = BodyTemplate::compile(body.get_ref(), content_type.transpose()?, self.batch.is_some());
        template.map(|template| Some(Format::Template(template))).or_else(|message| error_at(body, message))
    }
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { count = 100, age = \"10s\" }")]
pub(crate) struct BatchTable {
    /// The most records, up to 10,000. Default: `500`.
    count: Setting<NonZeroUsize>,
    /// The most bytes of their JSON, up to `"4MiB"`. Default: `"100KiB"`.
    size: Setting<Text<ByteSize>>,
    /// How long the first record waits for others. An event ends the wait. Default: `"1s"`.
    age: Setting<Text<Span>>,
}

impl BatchTable {
    pub(super) fn compile(&self) -> Result<Batching> {
        if let Some(count) = self.count.as_ref().filter(|count| count.get_ref().get() > 10_000) {
            return error_at(count, "this can be 10000 at most");
        }
        if let Some(size) = self.size.as_ref().filter(|size| size.get_ref().0.0 > 4 << 20) {
            return error_at(size, "this can be \"4MiB\" at most");
        }
        Ok(Batching {
            count: plain(&self.count).map_or(500, Into::into),
            bytes: value(&self.size).map_or(100 << 10, |size| size.0 as usize),
            age: value(&self.age).unwrap_or(Span::SECOND),
        })
    }
}

/// The keys of a sink that always sends batches of whole records.
#[cfg(any(feature = "kafka", feature = "postgres"))]
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct BatchKeys {
    /// How many records go together; see [`batch`](#batch).
    batch: Option<BatchTable>,
    /// How long to wait for an answer, beyond the time that a slow link takes for the request. Default: `"30s"`.
    timeout: Setting<Text<Span>>,
}

#[cfg(any(feature = "kafka", feature = "postgres"))]
impl BatchKeys {
    /// How it sends, and its timeout.
    pub fn compile(self) -> Result<(Sending, Span)> {
        let sending = Sending { batching: Some(self.batch.unwrap_or_default().compile()?), ..Sending::default() };
        Ok((sending, at_least(&self.timeout, Span(100))?.unwrap_or(Span::seconds(30))))
    }
}
