//! The host of the steps before the first shuffle.

use crate::base::clock::coarse_millis;
use crate::stream::engine::Staged;
use crate::stream::job::run::Host;
use crate::stream::task::Store;

#[derive(Default)]
pub(super) struct Output(pub Staged);

impl Host for Output {
    fn task(&self) -> Option<i32> {
        None
    }

    fn store(&mut self, _: usize) -> Option<Store<'_>> {
        None
    }

    fn output(&mut self) -> &mut Staged {
        &mut self.0
    }

    fn should_yield(&mut self) -> bool {
        false
    }

    fn wall_clock(&self) -> i64 {
        coarse_millis()
    }
}
