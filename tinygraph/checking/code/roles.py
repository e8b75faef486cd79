"""What a variable or a function is for, going by its name.

A name only says what to try first. Whether that was right shows when the code runs.
"""

from __future__ import annotations

import functools
import re

COUNT = r"(n|nb|no|num|number)_?(of_)?"
SIZE = r"_?(size|amount|dims?|dimension|nodes?|neurons?|units?|features?|count|len|length|num|n)"
PART = r"(\w*_)?"  # any words before
REST = r"(_\w*|\d\w*)?"  # any words or digits after

# The first that matches counts. Names are in snake case here.
ROLES = {
    "rate": rf"{PART}(lr|l_?rate|eta|learn(ing)?_?rate|step_?size){REST}|alpha|rate",
    "penalty": rf"{PART}(x?la?mb?d?a?|la?m?(bd|md)a?|reg|l[12]|weight_decay|regulari[sz]\w+){REST}"
    r"|wd",
    "keep": rf"{PART}(keep|drop(out)?)_?(p|prob\w*|rate|ratio)\d*|dropout|p(_?(keep|drop\w*))?",
    "iterations": rf"{PART}(max|{COUNT})?(epochs?|iters?|iterations?|itrs?|steps|passes){REST}",
    "batch": r"(mini_?)?batch_?size|bs",
    "examples": rf"m|m_train|{COUNT}(examples|samples|train\w*)|(sample|train\w*)_size",
    "stride": rf"{PART}strides?{REST}|s",
    "pad": rf"{PART}pad(ding)?{REST}",
    "window": r"(kernel|filter|pool(ing)?|window|k|f)_?(size|dim|height|width|h|w)|f",
    "hidden sizes": r"hidden_?(layers?_)?(sizes|dims|layers|list|structure)",
    "depth": rf"l|{COUNT}(hidden_)?layers?",
    "input shape": r"(input|in|image|img)_?shape",
    "inputs": rf"{COUNT}(x|i|in|inputs?|features?)({SIZE})?|in_?(channels?|ch?)|channels|fan_in"
    rf"|c_?in|(input|inp|in|i|feature)(_layer)?{SIZE}|in(put)?_layer|dim_in\w*|dim|d_in|vocab_size",
    "outputs": rf"{COUNT}(y|o|out|outputs?|class(es)?|labels|filters|kernels)({SIZE})?|classes"
    rf"|(output|out|o)(_layer)?{SIZE}|out(put)?_layer|dim_out\w*|out_?(channels?|ch?)|fan_out|d_out|depth"
    r"|c_?out|(filter|kernel|class)(e?s)?_?(amount|count|num|number)",
    "hidden": rf"{COUNT}(a|h|hid|hidden|neurons|units|nodes)\w*|(hidden|hid|h|state)\w*?{SIZE}\d*"
    r"|units|neurons|hid(den)?_layer|\w*h_?dim",
    "sizes": rf"(?!weight|bias){PART}(layers?_?(dims?|sizes?|dimensions|list)|layers|sizes"
    r"|dims|dimensions|architecture|structure|topology|per_layer)",
    "settings": r"\w*(hyper_?|h|conv_|pool_|[blg]n_|dropout_)param(s|eters)?|config",
    "weights": r"(\w+_)?(params?|param\w*?ters?|parametr\w+)(_values)?|model|net|network",
    "optimizer": r"(m|v|s|mem|prev|last|old|best|sum|total|acc|avg)_?(hat_)?"
    r"d?(w|b|weights?|bias(es)?)([_\d]\w*)?"
    rf"|{PART}(momentums?|velocit(y|ies)|adam|moments?|updates?|masks?){REST}",
    "bias": rf"{PART}(b|bias|biases){REST}|b[a-z]{{1,2}}\d*|beta",
    "weight": rf"{PART}(w|weights?|wts?|thetas?|kernels?|filters?|syn|synapses?){REST}"
    r"|w[a-z]{1,3}\d*|gamma|[uv]",
    "cache": rf"{PART}(caches?|memory|memo|ctx|activations|forward){REST}",
    "loss": rf"{PART}(loss|cost|j|objective|nll|mse|entropy){REST}",
    "output": rf"{PART}(y_?hat|y_?pred\w*|preds?|predict(ed|ions?)?|probs?|probabilities|logits"
    rf"|scores|hypothesis){REST}|outputs?|out|al|a_l",
    "labels": rf"{PART}(ys?|labels?|lbls?|targets?|truth|expected|desired|actual|one_?hot){REST}"
    r"|y(train|true|[bin])|t|train\w*_outputs?",
    "pairs": r"train(ing)?_(data|set)|mini_batch|batch|dataset",
    "state": r"(prev_?)?(h|c|hidden|state)(0|_?prev)?|a0",
    "data": rf"{PART}(xs?|inputs?|inp|data|images?|imgs?|features|samples?){REST}"
    r"|x(train|[bint])|(a|activations?)_prev|prev_(a|activations?)|[az]",
}
GRADIENT = r"grads?|gradients?|nabla|deltas?|del|deriv(ative)?s?|errors?|err|upstream"
PREFIX = r"^grad|^del(ta)?(?=[wb]\d*$)"  # as in gradw and delb1
SYNONYMS = {
    "weight": "w",
    "bias": "b",
    "biases": "b",
    "input": "x",
    "inp": "x",
    "in": "x",
    "prev": "",
}
FILLERS = {"self", "global", "param", "parameter", "layer", "value", "matrix", "data", "wrt", ""}

BACKWARD = r"back(?!up|end|ground)|bwd|ba?c?prop|(^|_)bp$|grad(ient)?s?(_|$)"
TESTS = r"^test|_test|check|numeric|grad\w*_num(_|$)|(^|_)num_grad|analy[sz]e"
NOT_A_PASS = (
    rf"{TESTS}|desc|test|plot|clip|zero|approx|finite|_to_|init|reset|print|show|callback"
    r"|^(get|set|apply)_grad|update_(?!.*back)|_for_back"
)
FORWARD = r"forw|foward|fwd|fprop|feed|(^|_)(for|f)_?prop|(^|_)(ff|fp)$|^call$"
PREDICTS = r"predict|hypothesis|model|output|query|think|evaluate|activate|run$"
LOSS = r"loss|cost|entropy|(^|_)(mse|sse|bce|nll|j)(_|$)|objective|squared?_err"
OPTIMISES = r"sqrt|sign$|norm$|clip|decay|beta|gamma|^mu$|^rho$|cache_|optim|last_(d|up)"
INITIALISES = r"init|^(get|create|make|build|random|generate)_\w*(weights|bias|param)|^build$"


@functools.lru_cache(4096)
def snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_")


def called(name: str, pattern: str) -> bool:
    return bool(re.search(pattern, snake(name)))


@functools.lru_cache(4096)
def role_of(name: str) -> str | None:
    """A key of ROLES, or "gradient"."""
    if re.search(rf"(^|_)({GRADIENT})(_|\d|$)|{PREFIX}|^d_|^g_?[wb]\d*$", snake(name)):
        return "gradient"
    found = next((role for role, form in ROLES.items() if re.fullmatch(form, snake(name))), None)
    if not found and re.match("d.|D[A-Z]|D.D.", name):
        rest = re.sub(r"^([ljce]|loss|cost)_?d_?|^next_|_next$", "", snake(name[1:]))
        if role_of(rest) in (*LEARNED, "data", "state", "labels", "output") or rest == "values":
            return "gradient"
    return found


LEARNED = ("weight", "bias", "weights")


@functools.lru_cache(4096)
def subject(name: str) -> str:
    """What a gradient's name says that it is taken by: `w1` for dW1, dL_dW1 and W1_grad."""
    rest, marks = re.subn(rf"(^|_)({GRADIENT})(?=_|\d|$)|{PREFIX}", "", snake(name))
    return rest if marks else re.sub(r"^[dg]_?(([ljce]|loss|cost)_?d_?(?=.))?", "", rest)


@functools.lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """The words and numbers that tell one variable from another: ("w", "1") for weights_1."""
    found = re.findall(r"[^\W\d_]+|\d+", snake(name))
    singular = [w if w in SYNONYMS or len(w) < 4 else w.removesuffix("s") for w in found]
    return tuple(w for w in (SYNONYMS.get(w, w) for w in singular) if w not in FILLERS)
