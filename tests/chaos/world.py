"""Two anvils with traffic, a project on its own embedded stack, and one process for each role."""

import random
import threading
import time
from contextlib import ExitStack, suppress

from rflow.ops.demo.chain import AnvilError
from tests import harness
from tests.chaos.endpoint import Endpoint
from tests.chaos.pager import Pager
from tests.harness.projects import notify
from tests.harness.services import sql

DEPTH = 6  # no reorg goes this far
WITHIN, COUNT, WINDOW, COOLDOWN = 6, 3, 20, 5
ROLES = ("indexer", "sinks", "streams", "runner", "runner")
USERS = ["0x" + f"{number:02x}" * 20 for number in range(0xA1, 0xA4)]

PROJECT = """
networks:
  home: {{ chain_id: 31337, rpc: {home}, poll_interval: 100ms, confirmations: {depth}, stall: {stall} }}
  away: {{ chain_id: 1337, rpc: {away}, poll_interval: 100ms, confirmations: {depth}, stall: {stall} }}
contracts:
  Token: {{ abi: "{token.abi_path}", address: {{ home: {token} }} }}
  Vault: {{ abi: "{vault.abi_path}", address: {{ home: {vault}, away: {far_vault} }} }}
channels:
  ops: {{ webhook: "{webhook}" }}
  pager: {{ webhook: "{pager}" }}
health: {{ notify: pager, after: 5s }}
signers:
  payer: {{ private_key: "${{PAYER_KEY}}", replace_after: 3s }}
constants: {{ revision: {revision} }}
lists: {{ vips: {{ managed: true }} }}
exports:
  clean: {{ events: [Token.Transfer, Vault.Deposit], network: home, topic: final, key: tx_hash, partitions: 3 }}
  lake: {{ events: [Token.Transfer, Vault.Deposit], network: home, parquet: lake, every: 1s }}
workflows:
  extra:
    enabled: {extra}
    trigger: {{ event: {{ contract: Vault, name: Deposit, network: home, confirmations: {depth} }} }}
    steps: {notify}
  listed:
    trigger:
      event:
        contract: Vault
        name: Deposit
        network: home
        confirmations: {depth}
        where: "${{{{ trigger.args.user in lists.vips }}}}"
    steps: {notify}
  busy:
    trigger:
      window:
        event: {{ contract: Vault, name: Deposit, network: home, confirmations: {depth} }}
        key: "${{{{ event.args.user }}}}"
        over: {within}s
        condition: "${{{{ window.count >= {count} }}}}"
    steps: {notify}
    on_recover: {notify}
  quiet:
    trigger:
      silence:
        event: {{ contract: Vault, name: Deposit, network: home, confirmations: {depth} }}
        key: "${{{{ event.args.user }}}}"
        for: {within}s
    steps: {notify}
    on_recover: {notify}
  alert:
    trigger: {{ event: {{ contract: Token, name: Transfer, network: home }} }}
    steps: {notify}
    on_reorg: {notify}
    on_return: {notify}
  throttled:
    trigger:
      event:
        contract: Token
        name: Transfer
        network: home
        confirmations: {depth}
        throttle: {{ threshold: {{ count: {count}, window: {window}s }}, cooldown: {cooldown}s }}
    steps: {notify}
  bridge:
    trigger:
      all:
        within: {within}s
        events:
          - {{ id: deposit, event: {{ contract: Vault, name: Deposit, network: home, confirmations: {depth} }} }}
          - id: settled
            event:
              contract: Vault
              name: Settled
              network: away
              confirmations: {depth}
              where: "${{{{ event.args.user == events.deposit.args.user }}}}"
    steps: {notify}
    on_timeout: {notify}
  payout:
    trigger: {{ event: {{ contract: Vault, name: Deposit, network: home, confirmations: {depth} }} }}
    steps:
      - send_transaction:
          network: away
          signer: payer
          contract: Vault
          function: pay
          args: ["${{{{ trigger.args.amount }}}}"]
          value: "${{{{ trigger.args.amount }}}}"
          wait_for: confirmed
"""


class World:
    """Postgres and the nodes are reached through proxies, which a fault can cut. Each chain has two endpoints.

    Postgres commits asynchronously unless a connection asks otherwise, as some managed servers do.
    """

    def __init__(self, folder, seed, settings="", block_seconds=0.3):
        self.rng, self._traffic_rng = random.Random(seed), random.Random(seed + 1)
        self._folder, self._settings, self._block_seconds = folder, settings, block_seconds
        self._cleanup, self._chains_lock, self._stopping = ExitStack(), threading.Lock(), threading.Event()
        self.busy = False
        self.restored = False
        self.brought_back = set()  # the hashes of transactions that a reorg took and that were then sent again
        self.long_share = 0.12  # of the faults that have a duration
        self.config = "rflow-0.yaml"  # the file that processes are started with
        self.revision = 0
        self.has_extra = True  # whether the workflow `extra` is enabled
        self.listed = [(0, set())]  # each version of the list, with its first block on home
        self._amount = 0

    def __enter__(self):
        with ExitStack() as stack:
            self._open(stack.enter_context)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._miner.join()
        self._cleanup.close()

    def _open(self, enter):
        keep = ("--prune-history", "512")
        self.home, self.away = enter(harness.Anvil(31337, None, *keep)), enter(harness.Anvil(1337, None, *keep))
        self.token, self.vault = self.home.deploy("Token"), self.home.deploy("Vault")
        self.far_vault = self.away.deploy("Vault")
        self.payer, self.webhook = self.away.accounts[5], enter(harness.Webhook())
        self.pager = enter(Pager())
        self.lines = {"home": enter(harness.Proxy(self.home.url)), "away": enter(harness.Proxy(self.away.url))}
        self.broadcast = threading.Event()
        self.endpoints = {
            name: [enter(Endpoint(line.url, self.broadcast)) for _ in range(2)] for name, line in self.lines.items()
        }
        self.project = enter(harness.Project(self._folder, self._text(), env={"PAYER_KEY": self.away.keys[5]}))
        self.project.write(self.config, self.project.folder / "rflow.yaml")
        servers = self.project.stack.up()
        self.database_url, self.bootstrap = servers.database_url, servers.bootstrap
        self.configure_postgres(synchronous_commit="off", wal_writer_delay="10s")
        self.lines["postgres"] = enter(harness.Proxy(servers.database_url))
        self.project.env |= {"RFLOW_KAFKA": servers.bootstrap, "RFLOW_DATABASE_URL": self.lines["postgres"].url}
        self.roles = [self.start(index) for index in range(len(ROLES))]
        for process in self.roles:
            process.wait_for_log(" ready: ", timeout=120)
        for chain in (self.home, self.away):
            chain.automine(False)
            chain.mine(DEPTH)
        self._miner = threading.Thread(target=self._mine)
        self._miner.start()

    def _text(self):
        contracts = {"token": self.token, "vault": self.vault, "far_vault": self.far_vault}
        numbers = {"depth": DEPTH, "within": WITHIN, "count": COUNT, "window": WINDOW, "cooldown": COOLDOWN}
        urls = {name: [endpoint.url for endpoint in both] for name, both in self.endpoints.items()}
        steps = notify("${{ trigger.tx_hash }}")
        channels = {"webhook": self.webhook.url, "pager": self.pager.url, "stall": "{ after: 10s, notify: pager }"}
        edition = {"revision": self.revision, "extra": str(self.has_extra).lower()}
        return PROJECT.format(**contracts, **numbers, **urls, **channels, **edition, notify=steps) + self._settings

    def edit(self, config, with_extra=None):
        """Writes the next revision to that file, and to the one that commands read."""
        self.revision += 1
        self.has_extra = self.rng.random() < 0.5 if with_extra is None else with_extra
        self.config = config
        self.project.rewrite(self._text())
        self.project.write(config, self.project.folder / "rflow.yaml")

    def configure_postgres(self, **settings):
        for name, value in settings.items():
            sql(self.database_url, f"ALTER SYSTEM SET {name} = '{value}'")
        sql(self.database_url, "SELECT pg_reload_conf()")

    def indexed(self, network):
        """The last block that the indexer has read."""
        [(block,)] = sql(self.database_url, "SELECT max(block_number) FROM rflow.blocks WHERE network = %s", [network])
        return block

    def start(self, index):
        return self.project.start("run", "-c", self.config, "--role", ROLES[index], "--http", "off")

    def restart_refused_starts(self):
        """`rflow run` exits if it starts during a long outage. Once it has been ready, it must never exit."""
        for index, process in enumerate(self.roles):
            if not process.running:
                assert process.wait() == 1 and "is unavailable" in process.log and " ready: " not in process.log
                self.roles[index] = self.start(index)

    def _mine(self):
        while not self._stopping.wait(self._block_seconds):
            with self._chains_lock:
                if self.busy:
                    self._transact()
                for chain in (self.home, self.away):
                    self._mine_block(chain)

    def mine_at_once(self, chain, blocks):
        with self._chains_lock:
            for _ in range(blocks):
                self._mine_block(chain)

    def _mine_block(self, chain):
        chain.rpc("evm_mine", max(int(time.time()), self._time_of(chain)))

    def _time_of(self, chain):
        return int(chain.rpc("eth_getBlockByNumber", "latest", False)["timestamp"], 16)

    def _transact(self):
        rng = self._traffic_rng
        self._amount += 1  # so that each deposit, and so each payment, can be told from the others
        if rng.random() < 0.7:
            self.home.submit(self.token, "batch", rng.choice(USERS), self._amount, rng.randint(1, 3))
        if rng.random() < 0.3:
            self.home.submit(self.vault, "deposit", rng.choice(USERS), self._amount, sender=self.home.accounts[1])
        if rng.random() < 0.25:
            self.away.submit(self.far_vault, "settle", rng.choice(USERS), self._amount)

    def reorg(self, chain, depth, bring_back):
        """Never below what has once been `DEPTH` deep. Transactions brought back are in the next block."""
        with self._chains_lock:
            head = chain.head
            blocks = [chain.rpc("eth_getBlockByNumber", hex(n), False) for n in range(head - depth + 1, head + 1)]
            hashes = [tx_hash for block in blocks for tx_hash in block["transactions"]] if bring_back else []
            self.brought_back.update(hashes)
            signed = [chain.rpc("eth_getRawTransactionByHash", tx_hash) for tx_hash in hashes]
            chain.rpc("anvil_dropAllTransactions")
            chain.rpc("anvil_reorg", depth, [])
            for transaction in signed:
                with suppress(AnvilError):  # the payer may have sent it again already
                    chain.rpc("eth_sendRawTransaction", transaction)
