# pragma version 0.4.3
"""
@notice An ERC-20 that anyone may mint. For the demo and tests only.
"""

event Transfer:
    _from: indexed(address)
    _to: indexed(address)
    _value: uint256

event Approval:
    _owner: indexed(address)
    _spender: indexed(address)
    _value: uint256

MAX_BATCH: constant(uint256) = 10000

name: public(constant(String[16])) = "Demo Dollar"
symbol: public(constant(String[8])) = "DUSD"
decimals: public(constant(uint8)) = 6
totalSupply: public(uint256)
balanceOf: public(HashMap[address, uint256])
allowance: public(HashMap[address, HashMap[address, uint256]])


@external
def mint(_to: address, _value: uint256):
    self.totalSupply += _value
    self.balanceOf[_to] += _value
    log Transfer(_from=empty(address), _to=_to, _value=_value)


@external
def batch(_to: address, _value: uint256, _count: uint256):
    """
    @notice Mints `count` times in one transaction: value, value + 1, and so on.
    """
    total: uint256 = 0
    for i: uint256 in range(_count, bound=MAX_BATCH):
        total += _value + i
        log Transfer(_from=empty(address), _to=_to, _value=_value + i)
    self.totalSupply += total
    self.balanceOf[_to] += total


@external
def transfer(_to: address, _value: uint256) -> bool:
    self._move(msg.sender, _to, _value)
    return True


@external
def transferFrom(_from: address, _to: address, _value: uint256) -> bool:
    assert self.allowance[_from][msg.sender] >= _value, "insufficient allowance"
    self.allowance[_from][msg.sender] -= _value
    self._move(_from, _to, _value)
    return True


@external
def approve(_spender: address, _value: uint256) -> bool:
    self.allowance[msg.sender][_spender] = _value
    log Approval(_owner=msg.sender, _spender=_spender, _value=_value)
    return True


@internal
def _move(_from: address, _to: address, _value: uint256):
    assert self.balanceOf[_from] >= _value, "insufficient balance"
    self.balanceOf[_from] -= _value
    self.balanceOf[_to] += _value
    log Transfer(_from=_from, _to=_to, _value=_value)
