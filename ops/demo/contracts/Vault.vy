# pragma version 0.4.3
"""
@notice Keeps accounts for anyone and guards nothing. For the demo and tests only.
"""

event Deposit:
    user: indexed(address)
    amount: uint256

event Settled:
    user: indexed(address)
    amount: uint256

event Paused:
    by: address

event EmergencyStop:
    by: address

event Note:
    text: String[4096]

event Paid:
    id: uint256
    value: uint256

totalDeposits: public(uint256)
paused: public(bool)
# How often each id was paid, so that a double payment shows.
payments: public(HashMap[uint256, uint256])


@external
def deposit(user: address, amount: uint256):
    self.totalDeposits += amount
    log Deposit(user=user, amount=amount)


@external
def settle(user: address, amount: uint256):
    self.totalDeposits -= min(amount, self.totalDeposits)
    log Settled(user=user, amount=amount)


@external
def pause():
    self.paused = True
    log Paused(by=msg.sender)


@external
def unpause():
    self.paused = False


@external
def emergencyStop():
    self.paused = True
    log EmergencyStop(by=msg.sender)


@external
def note(text: String[4096]):
    log Note(text=text)


@external
@payable
def pay(id: uint256):
    self.payments[id] += 1
    log Paid(id=id, value=msg.value)


@external
def fail():
    raise "always fails"
