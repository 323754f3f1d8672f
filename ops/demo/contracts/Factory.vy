# pragma version 0.4.3
"""
@notice Makes copies of the Pool that it is deployed with. For the demo and tests only.
"""

interface Pool:
    def swap(amount0: int256, amount1: int256): nonpayable

event PoolCreated:
    token0: indexed(address)
    token1: indexed(address)
    pool: address

template: immutable(address)
lastPool: public(address)


@deploy
def __init__(pool: address):
    template = pool


@external
def createPool(token0: address, token1: address):
    self.lastPool = create_minimal_proxy_to(template)
    log PoolCreated(token0=token0, token1=token1, pool=self.lastPool)


@external
def createPoolAndSwap(token0: address, token1: address, amount0: int256, amount1: int256):
    """
    @notice The new pool emits its Swap before PoolCreated makes it known.
    """
    self.lastPool = create_minimal_proxy_to(template)
    extcall Pool(self.lastPool).swap(amount0, amount1)
    log PoolCreated(token0=token0, token1=token1, pool=self.lastPool)
