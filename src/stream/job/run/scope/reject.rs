//! Applying the policy for bad records.

use std::time::{Duration, Instant};

use super::Scope;
use crate::actors::produce::Message;
use crate::base::error::{BoxError, Error, Outside, Result};
use crate::protocol::record::Header;
use crate::read::runner::letter_notes;
use crate::stream::job::run::envelope::{Envelope, Original};
use crate::stream::job::run::rules::{BadRecords, Fault, Flow, REMEDY, Reason};

const WARN_EVERY: Duration = Duration::from_secs(10);

impl Scope<'_> {
    /// Takes what the step called `step` made of a record. An error ends the job.
    #[inline]
    pub fn judge(&mut self, step: &str, record: &Envelope<'_>, flow: Flow) -> Result<()> {
        match flow {
            Ok(()) => Ok(()),
            Err(Fault::Fatal(error)) => Err(error),
            Err(Fault::Bad(reason, why)) => self.reject(step, record, reason, why),
        }
    }

    #[cold]
    fn reject(
        &mut self,
        step: &str,
        record: &Envelope<'_>,
        reason: Reason,
        why: BoxError,
    ) -> Result<()> {
        let rules = self.rules;
        let place = rules.place(record.origin);
        let what = match &place {
            Some((partition, offset)) => format!("the record at offset {offset} of {partition}"),
            None => {
                let key = record.key[..record.key.len().min(64)].escape_ascii();
                format!("the window or timer of key \"{key}\" at {}", record.time)
            }
        };
        if Outside::is_cause_of(&*why) {
            let is_curable = Outside::cure_for(&*why).is_some();
            let error = Error::from_application(why)
                .context(format_args!("`{step}` could not handle {what}"));
            return Err(match is_curable {
                true => (error.retriable(false))
                    .advise("only a source can wait for that, so decode there or in `map_async`"),
                false => error,
            });
        }
        if rules.bad_records == BadRecords::Fail && reason != Reason::Late {
            let error = Error::application(why).context(format_args!("`{step}` failed on {what}"));
            let error = error.advise(REMEDY);
            return Err(place.iter().fold(error, |error, (partition, offset)| {
                error.at_offset(partition, *offset)
            }));
        }
        let counts = &mut self.local.counts;
        let (count, word) = match reason {
            Reason::Malformed => (&mut counts.malformed, "malformed"),
            Reason::Failed => (&mut counts.failed, "failed"),
            Reason::Late => (&mut counts.late, "late"),
            Reason::FarFuture => (&mut counts.far_future, "far-future"),
        };
        *count = count.saturating_add(1 + record.repeats);
        let warned = &mut self.local.warned[reason as usize];
        if warned.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            *warned = Some(Instant::now());
            tracing::warn!(reason = word, "`{step}` left out {what}: {why}");
        }
        if let BadRecords::DeadLetters(topic) = &rules.bad_records {
            let original = record
                .original
                .and_then(Original::unpack)
                .unwrap_or(Original {
                    timestamp: record.time,
                    key: Some(record.key),
                    value: Some(record.value),
                    headers: Vec::new(),
                });
            let place = (place.as_ref()).map(|(at, offset)| (at.topic(), at.partition(), *offset));
            let mut notes = letter_notes(place, original.timestamp, &why.to_string());
            notes.extend([
                ("dead-letter.reason", word.into()),
                ("dead-letter.step", step.into()),
            ]);
            let notes = notes.iter().map(|(name, value)| Header::new(name, value));
            let headers = Vec::from_iter(original.headers().chain(notes));
            let letter = Message::new()
                .optional_key(original.key)
                .optional_value(original.value);
            self.host.output().push(topic, letter.headers(&headers));
        }
        Ok(())
    }
}
