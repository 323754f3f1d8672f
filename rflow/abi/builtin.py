"""The token standards and the usual admin contracts, which a project can name in place of an ABI file."""

from functools import cache

from rflow.abi.contract import Abi
from rflow.abi.documents import parse_abi

_SIGNATURES = {
    "erc20": """
        event Transfer(address indexed from, address indexed to, uint256 value)
        event Approval(address indexed owner, address indexed spender, uint256 value)
        function name() view returns (string)
        function symbol() view returns (string)
        function decimals() view returns (uint8)
        function totalSupply() view returns (uint256)
        function balanceOf(address account) view returns (uint256)
        function allowance(address owner, address spender) view returns (uint256)
        function transfer(address to, uint256 value) returns (bool)
        function approve(address spender, uint256 value) returns (bool)
        function transferFrom(address from, address to, uint256 value) returns (bool)
        error ERC20InsufficientBalance(address sender, uint256 balance, uint256 needed)
        error ERC20InsufficientAllowance(address spender, uint256 allowance, uint256 needed)
        error ERC20InvalidReceiver(address receiver)
    """,
    "erc721": """
        event Transfer(address indexed from, address indexed to, uint256 indexed tokenId)
        event Approval(address indexed owner, address indexed approved, uint256 indexed tokenId)
        event ApprovalForAll(address indexed owner, address indexed operator, bool approved)
        function name() view returns (string)
        function symbol() view returns (string)
        function tokenURI(uint256 tokenId) view returns (string)
        function supportsInterface(bytes4 interfaceId) view returns (bool)
        function balanceOf(address owner) view returns (uint256)
        function ownerOf(uint256 tokenId) view returns (address)
        function getApproved(uint256 tokenId) view returns (address)
        function isApprovedForAll(address owner, address operator) view returns (bool)
        function approve(address to, uint256 tokenId)
        function setApprovalForAll(address operator, bool approved)
        function transferFrom(address from, address to, uint256 tokenId)
        function safeTransferFrom(address from, address to, uint256 tokenId)
        function safeTransferFrom(address from, address to, uint256 tokenId, bytes data)
        error ERC721NonexistentToken(uint256 tokenId)
        error ERC721IncorrectOwner(address sender, uint256 tokenId, address owner)
        error ERC721InsufficientApproval(address operator, uint256 tokenId)
        error ERC721InvalidReceiver(address receiver)
    """,
    "erc1155": """
        event TransferSingle(address indexed operator, address indexed from, address indexed to, uint id, uint value)
        event TransferBatch(address indexed operator,address indexed from,address indexed to, uint[] ids, uint[] values)
        event ApprovalForAll(address indexed account, address indexed operator, bool approved)
        event URI(string value, uint256 indexed id)
        function uri(uint256 id) view returns (string)
        function supportsInterface(bytes4 interfaceId) view returns (bool)
        function balanceOf(address account, uint256 id) view returns (uint256)
        function balanceOfBatch(address[] accounts, uint256[] ids) view returns (uint256[])
        function isApprovedForAll(address account, address operator) view returns (bool)
        function setApprovalForAll(address operator, bool approved)
        function safeTransferFrom(address from, address to, uint256 id, uint256 value, bytes data)
        function safeBatchTransferFrom(address from, address to, uint256[] ids, uint256[] values, bytes data)
        error ERC1155InsufficientBalance(address sender, uint256 balance, uint256 needed, uint256 tokenId)
        error ERC1155MissingApprovalForAll(address operator, address owner)
        error ERC1155InvalidReceiver(address receiver)
    """,
    "erc4626": """
        event Deposit(address indexed sender, address indexed owner, uint256 assets, uint256 shares)
        event Withdraw(
            address indexed sender, address indexed receiver, address indexed owner, uint256 assets, uint256 shares
        )
        function asset() view returns (address)
        function totalAssets() view returns (uint256)
        function convertToShares(uint256 assets) view returns (uint256)
        function convertToAssets(uint256 shares) view returns (uint256)
        function maxDeposit(address receiver) view returns (uint256)
        function maxMint(address receiver) view returns (uint256)
        function maxWithdraw(address owner) view returns (uint256)
        function maxRedeem(address owner) view returns (uint256)
        function previewDeposit(uint256 assets) view returns (uint256)
        function previewMint(uint256 shares) view returns (uint256)
        function previewWithdraw(uint256 assets) view returns (uint256)
        function previewRedeem(uint256 shares) view returns (uint256)
        function deposit(uint256 assets, address receiver) returns (uint256)
        function mint(uint256 shares, address receiver) returns (uint256)
        function withdraw(uint256 assets, address receiver, address owner) returns (uint256)
        function redeem(uint256 shares, address receiver, address owner) returns (uint256)
    """,
    "ownable": """
        event OwnershipTransferred(address indexed previousOwner, address indexed newOwner)
        event OwnershipTransferStarted(address indexed previousOwner, address indexed newOwner)
        event OwnershipTransferred(address previousOwner, address newOwner)
        function owner() view returns (address)
        function pendingOwner() view returns (address)
        function transferOwnership(address newOwner)
        function acceptOwnership()
        function renounceOwnership()
        error OwnableUnauthorizedAccount(address account)
        error OwnableInvalidOwner(address owner)
    """,
    "access_control": """
        event RoleGranted(bytes32 indexed role, address indexed account, address indexed sender)
        event RoleRevoked(bytes32 indexed role, address indexed account, address indexed sender)
        event RoleAdminChanged(bytes32 indexed role, bytes32 indexed previousAdminRole, bytes32 indexed newAdminRole)
        function hasRole(bytes32 role, address account) view returns (bool)
        function getRoleAdmin(bytes32 role) view returns (bytes32)
        function grantRole(bytes32 role, address account)
        function revokeRole(bytes32 role, address account)
        function renounceRole(bytes32 role, address callerConfirmation)
        error AccessControlUnauthorizedAccount(address account, bytes32 neededRole)
    """,
    "pausable": """
        event Paused(address account)
        event Paused(address indexed account)
        event Unpaused(address account)
        event Unpaused(address indexed account)
        function paused() view returns (bool)
        function pause()
        function unpause()
        error EnforcedPause()
        error ExpectedPause()
    """,
    "erc1967": """
        event Upgraded(address indexed implementation)
        event Upgraded(address implementation)
        event AdminChanged(address previousAdmin, address newAdmin)
        event AdminChanged(address indexed previousAdmin, address indexed newAdmin)
        event BeaconUpgraded(address indexed beacon)
        function upgradeTo(address newImplementation)
        function upgradeToAndCall(address newImplementation, bytes data) payable
        function changeAdmin(address newAdmin)
    """,
    # Version 1.4 indexes arguments that 1.3 does not.
    "safe": """
        event SafeSetup(
            address indexed initiator, address[] owners, uint256 threshold, address initializer, address fallbackHandler
        )
        event AddedOwner(address indexed owner)
        event AddedOwner(address owner)
        event RemovedOwner(address indexed owner)
        event RemovedOwner(address owner)
        event ChangedThreshold(uint256 threshold)
        event EnabledModule(address indexed module)
        event EnabledModule(address module)
        event DisabledModule(address indexed module)
        event DisabledModule(address module)
        event ChangedGuard(address indexed guard)
        event ChangedGuard(address guard)
        event ChangedModuleGuard(address indexed moduleGuard)
        event ChangedFallbackHandler(address indexed handler)
        event ChangedFallbackHandler(address handler)
        event ExecutionSuccess(bytes32 indexed txHash, uint256 payment)
        event ExecutionSuccess(bytes32 txHash, uint256 payment)
        event ExecutionFailure(bytes32 indexed txHash, uint256 payment)
        event ExecutionFailure(bytes32 txHash, uint256 payment)
        event ExecutionFromModuleSuccess(address indexed module)
        event ExecutionFromModuleFailure(address indexed module)
        event ApproveHash(bytes32 indexed approvedHash, address indexed owner)
        event SignMsg(bytes32 indexed msgHash)
        event SafeReceived(address indexed sender, uint256 value)
        function VERSION() view returns (string)
        function nonce() view returns (uint256)
        function getOwners() view returns (address[])
        function getThreshold() view returns (uint256)
        function isOwner(address owner) view returns (bool)
        function isModuleEnabled(address module) view returns (bool)
        function addOwnerWithThreshold(address owner, uint256 threshold)
        function removeOwner(address prevOwner, address owner, uint256 threshold)
        function swapOwner(address prevOwner, address oldOwner, address newOwner)
        function changeThreshold(uint256 threshold)
        function enableModule(address module)
        function disableModule(address prevModule, address module)
        function setGuard(address guard)
        function setFallbackHandler(address handler)
        function approveHash(bytes32 hashToApprove)
        function execTransactionFromModule(address to, uint256 value, bytes data, uint8 operation) returns (bool)
        function execTransaction(
            address to, uint256 value, bytes data, uint8 operation, uint256 safeTxGas, uint256 baseGas,
            uint256 gasPrice, address gasToken, address refundReceiver, bytes signatures
        ) payable returns (bool)
    """,
    "timelock": """
        event CallScheduled(
            bytes32 indexed id, uint256 indexed index, address target, uint256 value, bytes data, bytes32 predecessor,
            uint256 delay
        )
        event CallExecuted(bytes32 indexed id, uint256 indexed index, address target, uint256 value, bytes data)
        event CallSalt(bytes32 indexed id, bytes32 salt)
        event Cancelled(bytes32 indexed id)
        event MinDelayChange(uint256 oldDuration, uint256 newDuration)
        function getMinDelay() view returns (uint256)
        function getTimestamp(bytes32 id) view returns (uint256)
        function isOperationPending(bytes32 id) view returns (bool)
        function isOperationReady(bytes32 id) view returns (bool)
        function isOperationDone(bytes32 id) view returns (bool)
        function schedule(address target, uint256 value, bytes data, bytes32 predecessor, bytes32 salt, uint256 delay)
        function scheduleBatch(
            address[] targets, uint256[] values, bytes[] payloads, bytes32 predecessor, bytes32 salt, uint256 delay
        )
        function execute(address target, uint256 value, bytes payload, bytes32 predecessor, bytes32 salt) payable
        function executeBatch(
            address[] targets, uint256[] values, bytes[] payloads, bytes32 predecessor, bytes32 salt
        ) payable
        function cancel(bytes32 id)
        function updateDelay(uint256 newDelay)
    """,
    "chainlink": """
        event AnswerUpdated(int256 indexed current, uint256 indexed roundId, uint256 updatedAt)
        event NewRound(uint256 indexed roundId, address indexed startedBy, uint256 startedAt)
        function aggregator() view returns (address)
        function decimals() view returns (uint8)
        function description() view returns (string)
        function latestAnswer() view returns (int256)
        function latestTimestamp() view returns (uint256)
        function latestRoundData() view returns (
            uint80 roundId, int256 answer, uint256 startedAt, uint256 updatedAt, uint80 answeredInRound
        )
        function getRoundData(uint80 roundId) view returns (
            uint80 roundId, int256 answer, uint256 startedAt, uint256 updatedAt, uint80 answeredInRound
        )
    """,
}
_EXTENDS = {"erc4626": "erc20", "timelock": "access_control"}

BUILTIN_ABIS = tuple(_SIGNATURES)


@cache
def builtin_abi(name: str) -> Abi | None:
    """Returns the built-in ABI of this name, if any. `ERC-20` and `AccessControl` are accepted too."""
    folded = name.lower().replace("-", "").replace("_", "")
    if key := next((key for key in _SIGNATURES if key.replace("_", "") == folded), None):
        return parse_abi([_SIGNATURES.get(_EXTENDS.get(key, ""), ""), _SIGNATURES[key]])
    return None
