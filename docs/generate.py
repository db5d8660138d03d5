"""Rewrites the tables in docs/ that come from the code. `make docs` runs it."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Literal, get_args, get_origin

from darknet_py.cfg.keys import OUR_VALUES, REQUIRED, Activation, Derived, keys_of
from darknet_py.cfg.layer import Layer
from darknet_py.cfg.layers import GaussianYolo, Yolo
from darknet_py.cfg.net import Net
from darknet_py.cfg.plan import LAYER_KINDS, UNSUPPORTED_SECTIONS
from darknet_py.cfg.sections import ALIASES
from darknet_py.cli import flags
from darknet_py.cli.registry import COMMANDS, REFUSED_COMMANDS
from darknet_py.infer.backends.table import BACKENDS

# How and why we differ from Darknet, by SECTION or SECTION.KEY. All else is the same.
CFG_DIFFERENCES = {
    "connected": "It is trained; Darknet never updates it.",
    "implicit": "It is trained; Darknet never updates it.",
    "local": "It is trained; Darknet never updates it.",
    "shortcut": "Maps of unequal size are sampled, as its ResNets need; Darknet aborts on them.",
    "net.mosaic": "drawn for each sample, not each loader thread; allowed with `letter_box`",
    "net.mixup": "drawn for each sample, not each loader thread",
    "net.mosaic_bound": "clips exactly, not in whole pixels",
    "net.adversarial_lr": "changes only the image; Darknet's pass leaks into the biases",
    "net.dynamic_minibatch": "the rate follows the iteration; Darknet's lags",
    "convolutional.share_index": "one update of the shared weights, not one per user",
    "convolutional.activation": "exact gradients for gelu and `normalize_*`; any works anywhere",
    "shortcut.weights_type": "exact gradients",
    "dropout.dropblock": "independent draws; Darknet misindexes its random numbers",
    "yolo.random": "one schedule from iteration 0, so that resuming changes nothing",
}
COMMAND_DIFFERENCES = {
    "detector train": "prints no layer table and no `v3 (...)` lines; resumes exactly",
    "detector test": "takes folders, patterns and lists; escapes its JSON; drops infinite boxes",
    "detector demo": "loses no frame of a file",
    "detector valid": "`eval=` bdd and kitti are refused; ids never collide",
    "detector calc_anchors": "seeded, and the best of 8 starts",
    "classifier train": "an image with two labels in its path is an error, not both",
    "partial": "an existing file needs `-overwrite`",
    "average": "an existing file needs `-overwrite`",
    "speed": "timed in fractions of a second",
}
FLAG_DIFFERENCES = {
    "letter_box": "`map` honours it; Darknet's ignores it",
    "save_labels": "keeps existing files, clips boxes, and writes by name with a class list",
    "out_filename": "the codec follows the name, and each frame keeps its time",
    "json_port": "only this machine may connect, unless `-host` says otherwise",
    "mjpeg_port": "only this machine may connect, unless `-host` says otherwise",
    "show": "saves the picture instead of opening it",
    "show_imgs": "stops after 64 samples, which spares the disk",
    "topk": "also keeps `_best`",
    "gpus": "gradients are averaged at every step, not weights at every fourth",
}
OUR_COMMANDS = (
    "init",
    "download",
    "import",
    "check",
    "evolve",
    "ablate",
    "export",
    "merge",
    "prune",
    "info",
)
DARKNETS_FLAGS = (
    "benchmark c clear dont_show dontdraw_bbox ext_output height hier i iou_thresh "
    "json_file_output mAP_epochs map nogpu num_of_clusters out points prefix s t thresh "
    "time_limit_sec width"
)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(x.replace("|", "\\|") for x in row) + " |" for row in lines)


def quoted(names, form="{}"):
    return ", ".join(f"`{form.format(name)}`" for name in names)


def verdict(difference):
    return f"different: {difference}" if difference else "same"


def default_of(default):
    if default is REQUIRED:
        return "required"
    if isinstance(default, Derived):
        return default.text
    return (
        ""
        if default in (None, "", ())
        else f"{default:g}"
        if not isinstance(default, str)
        else default
    )


def key_rows(section, kind, leaving_out):
    for attribute, (annotation, key) in keys_of(kind).items():
        if attribute not in leaving_out:
            name, meaning = attribute.rstrip("_"), key.meaning
            if get_origin(annotation) is Literal and annotation is not Activation:
                meaning += f" ({quoted(get_args(annotation))})"
            is_ours = key.is_ours or kind.is_ours
            against = "ours" if is_ours else verdict(CFG_DIFFERENCES.get(f"{section}.{name}"))
            yield f"`{name}`", default_of(key.default), meaning, against


def section_text(name, kind):
    parent = {Layer: None, Net: None, GaussianYolo: Yolo}.get(kind, Layer)
    inherited = keys_of(parent) if parent else {}
    aliases = [alias for alias, full in ALIASES.items() if full == name]
    sentences = [f"Also {quoted(aliases, '[{}]')}."] if aliases else []
    if kind.is_ours:
        sentences.append("Ours: Darknet stops at this section.")
    if name in CFG_DIFFERENCES:
        sentences.append(f"Different: {CFG_DIFFERENCES[name]}")
    if kind is GaussianYolo:
        sentences.append(
            f"The keys of `[yolo]` but {quoted(sorted(set(inherited) - set(keys_of(kind))))}, and:"
        )
    parts = [f"### [{name}]" if kind is not Layer else "### Any layer", " ".join(sentences)]
    if rows := list(key_rows(name, kind, inherited)):
        parts.append(table(["Key", "Default", "Meaning", "Against Darknet"], rows))
    elif not sentences:
        parts.append("It has no keys of its own.")
    for title, names in (
        ("Accepted, and without effect on any result", kind.inert_keys),
        ("Refused unless 0", kind.unsupported_keys),
        ("Refused in training unless 0", kind.untrainable_keys),
    ):
        parts += [f"{title}: {quoted(names)}."] if names else []
    return "\n\n".join(filter(None, parts))


def cfg_reference():
    kinds = {"net": Net, "": Layer, **LAYER_KINDS}
    activations = (
        f"Activations: {quoted(get_args(Activation))}. The values {quoted(OUR_VALUES)} are ours."
    )
    refused = f"Refused, with their line: {quoted(UNSUPPORTED_SECTIONS, '[{}]')}."
    return "\n\n".join([refused, activations, *(section_text(*pair) for pair in kinds.items())])


def command_reference():
    rows = [
        (
            f"`{name} {command.arguments.upper()}`",
            command.summary,
            "ours" if name in OUR_COMMANDS else verdict(COMMAND_DIFFERENCES.get(name)),
        )
        for name, command in COMMANDS.items()
    ]
    served = table(["Command", "Job", "Against Darknet"], rows)
    return f"{served}\n\nRefused: {quoted(REFUSED_COMMANDS)}."


def flag_reference():
    users = defaultdict(list)
    for name, command in COMMANDS.items():
        for flag in command.flags:
            users[flag].append(name.removeprefix("detector "))
    rows = []
    for flag, settings in flags.FLAGS.items():
        if settings["help"]:
            value = settings.get("metavar") or "|".join(settings.get("choices", ()))
            used = "all" if flag in flags.EVERYWHERE else ", ".join(users[flag])
            is_darknets = flag in DARKNETS_FLAGS.split() or flag in FLAG_DIFFERENCES
            rows.append(
                (
                    f"`{f'-{flag} {value}'.strip()}`",
                    settings["help"] % {"default": settings.get("default")},
                    "those that run a network" if flag in flags.DEVICE_FLAGS else used,
                    verdict(FLAG_DIFFERENCES.get(flag)) if is_darknets else "ours",
                )
            )
    silent = [flag for flag in flags.HARMLESS if not flags.FLAGS[flag]["help"]]
    aliases = ", ".join(f"`-{alias}` is `-{flag}`" for alias, flag in flags.ALIASES.items())
    return (
        f"{table(['Flag', 'Meaning', 'Commands', 'Against Darknet'], rows)}\n\n"
        f"Accepted, and without effect on any result: {quoted(silent, '-{}')}. "
        f"Ignored with a warning: {quoted(flags.UNSERVED, '-{}')}. "
        f"Refused: {quoted(flags.REFUSED, '-{}')}.\n\nOther names: {aliases}."
    )


def backend_reference():
    rows = [
        (f"`{name}`", ", ".join(backend.devices).upper(), ", ".join(backend.precisions))
        for name, backend in BACKENDS.items()
    ]
    return table(["`-backend`", "Runs on", "`-precision`"], rows)


def regenerated(text):
    def filled(match):
        makers = {
            "cfg": cfg_reference,
            "commands": command_reference,
            "flags": flag_reference,
            "backends": backend_reference,
        }
        return f"<!-- generated: {match[1]} -->\n{makers[match[1]]()}\n<!-- end -->"

    return re.sub(r"(?s)<!-- generated: (\w+) -->.*?<!-- end -->", filled, text)


if __name__ == "__main__":
    for page in Path(__file__).parent.glob("*.md"):
        page.write_text(regenerated(page.read_text(encoding="utf-8")), encoding="utf-8")
