"""Finding and parsing a model's two files."""

import re
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from glowpy.errors import ModelError
from glowpy.loader.files import read_message
from glowpy.loaders.caffe2.nets import Nets
from glowpy.loaders.caffe2.schema import Message, NetDef

_ROLES = ("predict_net", "init_net")
_SUFFIXES = (".pb", ".pbtxt")
_NET_FILE = re.compile(r"(?P<prefix>.*)(predict|init)_net\.pb(txt)?")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def find_nets(path: Path) -> tuple[Path, Path] | None:
    """The predict net and the init net, given their folder or either of them."""
    if path.is_dir():
        folder, prefix = path, ""
    elif (match := _NET_FILE.fullmatch(path.name)) and path.exists():
        folder, prefix = path.parent, match["prefix"]
    else:
        return None

    def find(role: str) -> Path | None:
        paths = [folder / f"{prefix}{role}{suffix}" for suffix in _SUFFIXES]
        return path if path in paths else next((p for p in paths if _is_there(p)), None)

    predict, init = map(find, _ROLES)
    if predict and init:
        return predict, init
    if found := predict or init:
        missing = f"{prefix}{_ROLES[1] if predict else _ROLES[0]}"
        raise ModelError(
            f"{folder} has {found.name} but no {missing}.pb or {missing}.pbtxt; "
            "a Caffe2 model needs both nets"
        )
    return None


def model_name(predict: Path) -> str:
    """The predict net's usual file name says nothing, so that is left to its prefix or folder."""
    if match := _NET_FILE.fullmatch(predict.name):
        return match["prefix"].rstrip("_-.") or predict.parent.resolve().name or "model"
    return predict.stem


def read_nets(predict_path: Path, init_path: Path) -> Nets:
    predict, init = _read_net(predict_path), _read_net(init_path)
    if not _computes(predict) and not predict.external_output:
        if _computes(init):
            raise ModelError(
                f"the nets are swapped: {predict_path} holds the weights and {init_path} the "
                "computation; the predict net comes first, and the init net second"
            )
        holds = "only weights, as an init net does" if predict.op else "no operators"
        raise ModelError(f"{predict_path} is not a Caffe2 predict net: it holds {holds}")
    return Nets(predict, init)


def _is_there(path: Path) -> bool:
    """A broken link counts, so that reading it can say what is wrong."""
    return path.is_symlink() or path.exists()


def _computes(net: Message) -> bool:
    return any(not op.type.endswith((b"Fill", b"Pack")) for op in net.op)


def _is_text(path: Path, data: bytes) -> bool:
    """Being printable is not enough: so is a binary net that holds only its name."""
    start = data[:4096]
    if re.search(rb"[\0-\x08\x0e-\x1f]", start):
        return False
    return path.suffix == ".pbtxt" or re.search(rb"(?m)^\s*op\s*:?\s*[{<]", start) is not None


def _read_net(path: Path) -> Message:
    data = read_message(path).removeprefix(_BYTE_ORDER_MARK)
    net = NetDef()
    try:
        if _is_text(path, data):
            text_format.Parse(data.decode(), net, allow_unknown_field=True)
        else:
            net.ParseFromString(data)
    except DecodeError:
        raise ModelError(
            f"{path} is cut off, damaged or not a Caffe2 net; download or export it again"
        ) from None
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not a Caffe2 net as text: {str(error)[:300]}") from None
    return net
