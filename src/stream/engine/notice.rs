//! The notice that a job is being reset or deleted, has been reset, or is not for the first release.
//!
//! Kafka cannot delete several topics and groups at once, and a job that found only some of them would
//! give wrong results. So the notice is written first, where every start looks. It lists all that is to
//! go, because the topics that say what belongs to the job are among those that do.

use bytes::BufMut;

use crate::base::error::{Error, Result};
use crate::base::stored::{Format, put_count, put_text};

const FORMAT: Format = Format {
    name: "removal notice",
    tag: *b"HORN",
    version: 1,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoticeKind {
    Resetting = 1,
    Deleting = 2,
    WasReset = 3,
    /// For the first release, which refuses a job topic with any record that is no plan.
    IsTyped = 4,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Notice {
    pub kind: NoticeKind,
    pub job: String,
    /// In epoch milliseconds. It tells one reset from the next.
    pub time: i64,
    pub groups: Vec<String>,
    /// Each topic that is still to be deleted, or has been, with the word for its role.
    pub topics: Vec<(String, String)>,
}

impl Notice {
    pub fn encode(&self) -> Vec<u8> {
        FORMAT.encode(|out| {
            out.put_u8(self.kind as u8);
            put_text(out, &self.job);
            out.put_i64(self.time);
            put_count(out, self.groups.len());
            self.groups.iter().for_each(|group| put_text(out, group));
            put_count(out, self.topics.len());
            let texts = self.topics.iter().flat_map(|(name, role)| [name, role]);
            texts.for_each(|text| put_text(out, text));
        })
    }

    pub fn is_one(bytes: &[u8]) -> bool {
        FORMAT.tags(bytes)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        FORMAT.decode(bytes, |fields| {
            Some(Self {
                kind: match fields.u8()? {
                    1 => NoticeKind::Resetting,
                    2 => NoticeKind::Deleting,
                    3 => NoticeKind::WasReset,
                    4 => NoticeKind::IsTyped,
                    _ => return None,
                },
                job: fields.text()?.to_owned(),
                time: fields.i64()?,
                groups: fields.list(|fields| fields.text().map(str::to_owned))?,
                topics: fields
                    .list(|fields| Some((fields.text()?.to_owned(), fields.text()?.to_owned())))?,
            })
        })
    }

    /// Fails while the job is in part gone.
    pub fn check(&self) -> Result<()> {
        let (command, job) = match self.kind {
            NoticeKind::Resetting => ("reset", &self.job),
            NoticeKind::Deleting => ("delete", &self.job),
            NoticeKind::WasReset | NoticeKind::IsTyped => return Ok(()),
        };
        Err(Error::config(format!(
            "job `{job}` cannot run, since an `app {command}` of it has not finished; let it, or if it \
             was interrupted, run `handover app {command} --app {job} --execute` again"
        )))
    }
}

/// The remedy for a job that cannot go on with what it has stored.
pub(crate) fn start_again(job: &str) -> String {
    format!(
        "stop every copy and start again from nothing with `handover app reset --app {job} --execute`"
    )
}

/// For a copy that the group had lost sight of, and that still knows the job as it was.
pub(crate) fn outlived(group: &str) -> Error {
    Error::config(format!(
        "the job of group `{group}` was reset or deleted after this copy started; restart the copy"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::stored::hex;

    #[test]
    fn a_notice_keeps_its_bytes() {
        for (kind, code) in [
            (NoticeKind::Resetting, "01"),
            (NoticeKind::Deleting, "02"),
            (NoticeKind::WasReset, "03"),
            (NoticeKind::IsTyped, "04"),
        ] {
            let notice = Notice {
                kind,
                job: "a".into(),
                time: 7,
                groups: vec!["g".into()],
                topics: vec![("t".into(), "r".into())],
            };
            let bytes = notice.encode();
            let fields =
                "0000000161 0000000000000007 00000001 0000000167 00000001 0000000174 0000000172";
            let expected = format!("484f524e01{code}{fields}").replace(' ', "");
            assert_eq!(hex(&bytes[..bytes.len() - 4]), expected);
            assert_eq!(Notice::decode(&bytes).unwrap(), notice);
            assert_eq!(notice.check().is_ok(), code > "02");
        }
    }
}
