"""Finds the ABI in what compilers, frameworks and explorers produce."""

import json
from collections.abc import Iterator, Mapping, Sequence

from rflow.abi.contract import Abi
from rflow.abi.entries import AbiEntry
from rflow.abi.params import brief
from rflow.abi.reading import read_entry
from rflow.abi.signatures import Definitions, definitions_in, is_definition, statements
from rflow.errors import UserError
from rflow.suggestions import did_you_mean

# Where one ABI sits in a build artifact, solc's metadata, and the two replies of Etherscan.
_WRAPPERS = ("abi", "ABI", "interface", "output", "compilerOutput", "result")
# Where solc, Hardhat and Ape keep several contracts. Vyper keeps them at the top.
_COLLECTIONS = ("contracts", "contractTypes")
_LISTED_CONTRACTS = 30


def parse_abi(document: object, contract: str = "", *, strict: bool = False) -> Abi:
    """Reads parsed JSON: an array of entries or signatures, or an artifact, metadata or reply that holds one.

    Of several contracts it takes the one named `contract`. Unless `strict`, the only one with an ABI also serves.
    """
    items = [part for item in _unwrap(document, contract, strict) for part in _parts(item)]
    definitions = definitions_in(item for item in items if isinstance(item, str))
    entries = [_read(place, item, definitions) for place, item in enumerate(items, start=1)]
    return Abi.of([entry for entry in entries if entry])


def _parts(item: object) -> Sequence[object]:
    return list(statements(item)) if isinstance(item, str) else [item]


def _unwrap(document: object, contract: str, strict: bool) -> Sequence[object]:
    match document:
        case [{"ABI": inner}]:
            return _unwrap(inner, contract, strict)
        case [*items]:
            return items
        case Mapping() if key := next((key for key in _WRAPPERS if key in document), None):
            return _unwrap(document[key], contract, strict)
        case Mapping():
            holder = next((document[key] for key in _COLLECTIONS if key in document), document)
            if not (contracts := dict(_contracts(holder))):
                raise UserError(f'expected an ABI array or an object with an "abi" key; it has {brief(list(document))}')
            return _unwrap(contracts[_chosen(contracts, contract, strict)], contract, strict)
        case str() if document.lstrip().startswith(("[", "{")):
            return _unwrap(_embedded_json(document), contract, strict)
    raise UserError(f"expected an ABI array, a build artifact or a list of signatures, not {brief(document)}")


def _contracts(holder: object, source: str = "") -> Iterator[tuple[str, object]]:
    """Each contract's name and ABI. solc's standard output groups them by source file, which then begins the name."""
    for key, inner in holder.items() if isinstance(holder, Mapping) else ():
        if isinstance(inner, Mapping) and "abi" in inner:
            yield f"{source}{key}", inner["abi"]
        elif not source:
            yield from _contracts(inner, f"{key}:")


def _chosen(contracts: Mapping[str, object], wanted: str, strict: bool) -> str:
    short = {name: name.rpartition(":")[2].rpartition("/")[2].removesuffix(".vy") for name in contracts}
    found = [name for name in contracts if wanted.lower() in (name.lower(), short[name].lower())]
    useful = [name for name, abi in contracts.items() if abi not in ([], "[]")]
    if len(chosen := found or ([] if strict else useful)) == 1:
        return chosen[0]
    names = found or [short[name] for name in useful]
    listed = ", ".join(names[:_LISTED_CONTRACTS]) + (", and more" if len(names) > _LISTED_CONTRACTS else "")
    raise UserError(f"add #NAME to the path, to choose one of its contracts: {listed}.{did_you_mean(wanted, names)}")


def _embedded_json(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"the ABI is given as text that is not valid JSON: {error}") from None


def _read(place: int, item: object, definitions: Definitions) -> AbiEntry | None:
    try:
        return None if isinstance(item, str) and is_definition(item) else read_entry(item, definitions)
    except UserError as mistake:
        label = item.get("name", item.get("type")) if isinstance(item, Mapping) else item
        raise UserError(f"ABI entry {place} ({brief(label)}): {mistake}") from None
