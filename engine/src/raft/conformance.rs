//! openraft's own suites, on the real platform and a real store.

use std::collections::BTreeMap;
use std::rc::Rc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use segment_format::layout::LogId;
use segment_format::layout::checkpoint::LogState;

use super::Types;
use super::runtime::Runtime;
use super::storage::{Committer, Storage};
use crate::log::LogCore;
use crate::{DataDirectory, Store, StoreOptions, uring};

#[test]
fn the_runtime_conforms() {
    openraft_rt::testing::Suite::<Runtime>::test_all_on(&mut Runtime);
}

/// The suite's type asks for one. Its cases are called singly here, and are handed their storage.
enum NoBuilder {}

impl StoreBuilder<Types, Storage, Committer> for NoBuilder {
    async fn build(&self) -> Result<((), Storage, Committer), StorageError<Types>> {
        match *self {}
    }
}

/// Every case but `transfer_snapshot`: a snapshot gets its state only as it is sent, which the simulator covers.
#[test]
fn the_log_storage_conforms() {
    let folder = tempfile::tempdir().unwrap();
    let run = async {
        let directory = DataDirectory::open(folder.path(), 1).await.unwrap();
        let options = StoreOptions {
            journal_bytes: 16 << 20,
            cache_bytes: 0,
            transient_bytes: 0,
            is_irreplaceable: false,
            damaged_folder: directory.damaged_folder(),
            raft_id: 0,
            on_starved: Rc::new(|_| ()),
            on_failure: Rc::new(|error| panic!("{error}")),
        };
        let store = Store::open(directory.store_folder(0), options).await.unwrap();
        let mut ids = (1..).map(LogId);
        macro_rules! cases {
            ($($case:ident)*) => {$(
                let log = LogCore::new(LogState { id: ids.next().unwrap(), ..LogState::default() }, BTreeMap::new());
                let storage = Storage { store: store.clone(), log };
                let committer = Committer::new(storage.clone());
                Suite::<Types, Storage, Committer, NoBuilder, ()>::$case(storage, committer).await.expect(stringify!($case));
            )*};
        }
        cases! {
            last_membership_in_log_initial last_membership_in_log last_membership_in_log_multi_step
            get_membership_initial get_membership_from_log_and_empty_sm get_membership_from_empty_log_and_sm
            get_membership_from_log_le_sm_last_applied get_membership_from_log_gt_sm_last_applied_1
            get_membership_from_log_gt_sm_last_applied_2 get_initial_state_without_init
            get_initial_state_membership_from_empty_log_and_sm get_initial_state_membership_from_sm_inlog_is_smaller
            get_initial_state_membership_from_log_insm_is_smaller get_initial_state_with_state
            get_initial_state_last_log_gt_sm get_initial_state_last_log_lt_sm get_initial_state_inverted_log_order
            get_initial_state_conflict_at_same_index get_initial_state_log_ids get_initial_state_re_apply_committed
            save_vote get_log_entries limited_get_log_entries leader_bounded_stream entries_stream try_get_log_entry
            log_reader_reads_new_entries initial_logs get_log_state get_log_id last_id_in_log last_applied_state
            purge_logs_upto_0 purge_logs_upto_5 purge_logs_upto_20 delete_logs_after_11 delete_logs_after_5
            delete_logs_after_0 delete_logs_after_none append_to_log snapshot_meta snapshot_meta_optional apply_single
            apply_multiple
        }
    };
    uring::run_shard(None, run).unwrap();
}
