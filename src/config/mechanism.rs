//! What a SASL mechanism has to do. The built-in ones and an application's own are alike in this.

use std::pin::Pin;

use crate::base::error::Result;

/// A way to log in. Give your own to [`Sasl::mechanism`](crate::Sasl::mechanism).
///
/// One value serves all connections, and each login has an [exchange](SaslExchange) of its own. All calls run on
/// the client's I/O thread, inside a Tokio runtime, and must not block it.
///
/// ```
/// use handover::{Error, Result, Sasl, SaslExchange, SaslMechanism};
///
/// struct Badge(String);
/// struct Verdict;
///
/// impl SaslMechanism for Badge {
///     type Exchange = Verdict;
///
///     fn name(&self) -> &str {
///         "X-BADGE"
///     }
///
///     async fn start(&self, host: &str) -> Result<(Verdict, Vec<u8>)> {
///         Ok((Verdict, format!("{} at {host}", self.0).into_bytes()))
///     }
/// }
///
/// impl SaslExchange for Verdict {
///     fn answer(&mut self, reply: &[u8]) -> Result<Option<Vec<u8>>> {
///         match reply {
///             b"welcome" => Ok(None),
///             _ => Err(Error::application("the broker did not greet us")),
///         }
///     }
/// }
///
/// let sasl = Sasl::mechanism(Badge("1234".into()));
/// ```
pub trait SaslMechanism: Send + Sync + 'static {
    /// The state of one login.
    type Exchange: SaslExchange;

    /// The name in the broker's `sasl.enabled.mechanisms`.
    fn name(&self) -> &str;

    /// Begins a login at the broker that advertises `host`, and gives the first message. It is called for
    /// each connection and each renewal of a session, several at once. A failure is retried; wrap yours with
    /// [`Error::application`](crate::Error::application).
    ///
    /// # Cancel safety
    /// The future is dropped if it outlasts the connect timeout or the client closes.
    fn start(&self, host: &str) -> impl Future<Output = Result<(Self::Exchange, Vec<u8>)>> + Send;

    /// Who logs in, for error messages.
    fn user(&self) -> Option<&str> {
        None
    }

    /// A broker has refused a login, so credentials that are kept for reuse should be fetched again.
    fn refused(&self) {}
}

/// One login in progress.
pub trait SaslExchange: Send + 'static {
    /// Takes the broker's reply to the last message, and gives the next. `None` completes the login,
    /// and an error fails it. A refusal with an error code does not come here.
    fn answer(&mut self, reply: &[u8]) -> Result<Option<Vec<u8>>>;
}

type Opening<'a> =
    Pin<Box<dyn Future<Output = Result<(Box<dyn SaslExchange>, Vec<u8>)>> + Send + 'a>>;

/// [`SaslMechanism`] in a form that settings can hold.
pub(crate) trait BoxedMechanism: Send + Sync {
    /// Its name, and who logs in.
    fn names(&self) -> (&str, Option<&str>);
    fn open<'a>(&'a self, host: &'a str) -> Opening<'a>;
    fn note_refusal(&self);
}

impl<M: SaslMechanism> BoxedMechanism for M {
    fn names(&self) -> (&str, Option<&str>) {
        (self.name(), self.user())
    }

    fn open<'a>(&'a self, host: &'a str) -> Opening<'a> {
        Box::pin(async move {
            let (exchange, first) = self.start(host).await?;
            Ok((Box::new(exchange) as _, first))
        })
    }

    fn note_refusal(&self) {
        self.refused();
    }
}
