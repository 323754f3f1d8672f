"""What a release has stored must mean the same to the next. A changed key would fire its run a second time."""

import hashlib

from rflow.clients.postgres import MIGRATIONS
from rflow.schemas import keys
from rflow.schemas.keys import idempotency_key
from tests.harness.project_files import load, workflow

MIGRATION_HASHES = {
    "0001_pipeline.sql": "b5e92c6765bbb680",
    "0002_indexer.sql": "0cdf86477c96c719",
    "0003_runs.sql": "30b2ff31a1633a47",
    "0004_payments.sql": "279ee534a33bcc1a",
    "0005_correlations.sql": "c540b9f93ad551b2",
    "0006_stalls.sql": "42b4492f968eacc3",
    "0007_polls.sql": "277499734c5a550f",
    "0008_dashboard.sql": "b9b13c8c18d974fc",
    "0009_payment_holds.sql": "004cd75cc6edb84d",
    "0010_payment_terms.sql": "492b6f624a2f0918",
    "0011_payment_expiry.sql": "ce01d594cbc97345",
    "0012_sealed_state.sql": "d3b45ad18c6d5c4d",
    "0013_oversized_journals.sql": "6c1c7b4084080f14",
    "0014_backlogs.sql": "cd34f5ab13df4b0a",
    "0015_restores.sql": "cb8e8793ff54aac8",
    "0016_members.sql": "bc6d51af4f6ca94e",
    "0017_operator_state.sql": "b0c25dff4dea5fc4",
    "0018_correlators.sql": "e64e2b34d5e7df9a",
    "0019_health.sql": "afa15d7c67a6fd63",
    "0020_finding_transactions.sql": "06db32ff0ec16962",
    "0021_alarms.sql": "6d4d15630c11ce4b",
    "0022_pauses.sql": "8d984560e2d592ab",
    "0023_heartbeats.sql": "6a7a808a39e052ee",
    "0024_generations.sql": "592a1fc6c40bab12",
    "0025_lists.sql": "8d975c2da0a1d86e",
    "0026_alarms_by_key.sql": "dfd8068a5381efe9",
    "0027_items_and_approvals.sql": "1a768593acf8a0e6",
    "0028_token_budgets.sql": "f20fd6fd369323f3",
    "0029_tokens.sql": "a3e10da66723e79d",
    "0030_exports.sql": "81dfbc568575fae2",
    "0031_window_log_text.sql": "851fad109961310c",
    "0032_journal_compression.sql": "e135ce33066a553f",
}


def test_migrations_are_added_and_never_edited():
    found = {path.name: hashlib.sha256(path.read_text().encode()).hexdigest()[:16] for path in MIGRATIONS.iterdir()}
    assert found == MIGRATION_HASHES


def test_run_keys_stay_as_they_are():
    assert keys.event_id(1, "0xaa", "0xbb", "0xcc", 2, 9) == "1:0xaa:0xbb:0xcc:2"
    assert keys.event_id(1, keys.ZERO_HASH, "0xbb", "0xcc", 2, 9) == f"1:0x{'0' * 64}:0xbb:0xcc:2:9"
    assert keys.event_key("w", "e", "head") == "event:w:e:head"
    assert keys.composite_key("w", ["b", "a"]) == "composite:w:0473ef2dc0d324ab659d3580c1134e9d"
    assert keys.failure_key("w", "e") == "composite:w:7997ff13a14fde2c1695adbaadbad9cd"
    assert (keys.consumed_key("w", "e"), keys.timeout_key("w", "e")) == ("consumed:w:e", "timeout:w:e")
    assert (keys.reorg_key("k"), keys.return_key("k")) == ("reorg:k", "return:k")
    assert keys.poll_key("query", "w", "1") == "query:w:1"
    assert idempotency_key("p", "k", "s") == "37790a31817b3e49c070a255068b6c5c"


def test_an_unchanged_project_keeps_its_cursors_and_its_version():
    loaded = load(workflow()).workflows["w"]
    [subscription] = loaded.trigger_subscriptions
    assert (subscription.id, subscription.fingerprint, subscription.sources[0].id) == (
        "event:w",
        "6e3652f0c7c8",
        "36fefaf47d65",
    )
    assert loaded.version == "620b6be9e33592d3"
