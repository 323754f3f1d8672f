# pragma version 0.4.3
"""
@notice Announces swaps and moves nothing. For the demo and tests only.
"""

event Swap:
    sender: indexed(address)
    amount0: int256
    amount1: int256


@external
def swap(amount0: int256, amount1: int256):
    log Swap(sender=msg.sender, amount0=amount0, amount1=amount1)
