"""What an export tells the user when rows that it has written are wrong or missing, and how to mend that."""

from rflow.schemas.project.exports import Export, Lake


def rewind_command(export: Export, network: str, block: int) -> str:
    return f"`rflow rewind --network {network} --export {export.name} --to-block {block}`"


def after_deep_reorg(export: Export, network: str, first: int, last: int) -> str:
    command = rewind_command(export, network, first)
    if isinstance(export.destination, Lake):
        mend = f"{command} replaces them"
    else:
        mend = (
            f"Give the export a new `topic`, or have its consumers drop their records of {network} from block {first} "
            f"on and then run {command}, which writes those blocks again"
        )
    return (
        f"export {export.name} has stopped: a reorg of {network} was deeper than its `confirmations`, so the rows of "
        f"blocks {first} to {last} in {export.destination} may not be on the chain. {mend}"
    )


def of_missing_history(export: Export, network: str, start: int, first: int) -> str:
    return (
        f"export {export.name} began at block {first} of {network}, so it lacks the blocks from its `start_block`, "
        f"{start}. {_to_write_again(export, network, start)}, or put `start_block` back"
    )


def of_missing_files(export: Export, network: str, event: str, start: int) -> str:
    return (
        f"export {export.name} goes on, though its last rows of {event} on {network} are not in {export.destination}: "
        f"they were deleted, or written on another machine. {_to_write_again(export, network, start)}"
    )


def after_refetch(export: Export, network: str, first: int) -> str:
    return (
        f"export {export.name} keeps its rows of {network} from block {first}, which is being fetched again, and will "
        f"not get logs that the node had left out there. {_to_write_again(export, network, first)}"
    )


def _to_write_again(export: Export, network: str, block: int) -> str:
    if isinstance(export.destination, Lake):
        return f"To write it again, run {rewind_command(export, network, block)}"
    return "To write it again, give it a new `topic`"
