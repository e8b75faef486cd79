"""Each library's best way to do each job. A function here yields (interface, function to time).

A gradient gives (loss, gradients). A training run takes a number of steps and gives its losses.
"""

import functools

import numpy as np
from workloads import Net, chain

LR = 0.01


def forward(net, activate, params, X):
    """The logits."""
    A = X
    for i in range(0, len(params), 2):
        Z = (A @ params[i] if net.rows else params[i] @ A) + params[i + 1]
        A = activate(Z) if i + 2 < len(params) else Z
    return A


def batches(net, steps):
    return np.random.default_rng(0).integers(net.m, size=(steps, net.batch))


# NumPy, by the hand formulas

BY_HAND = {
    "tanh": (np.tanh, lambda A: 1 - A**2),
    "sigmoid": (lambda Z: 1 / (1 + np.exp(-Z)), lambda A: A * (1 - A)),
    "relu": (lambda Z: np.maximum(Z, 0), lambda A: A > 0),
    "leaky_relu": (
        lambda Z: np.maximum(Z, 0.01 * Z),
        lambda A: (A > 0) * A.dtype.type(0.99) + 0.01,
    ),
}


def by_hand(net, params, X, Y):
    activate, slope = BY_HAND[net.activation]
    m, classes, As = net.m, int(net.rows), [X]
    for W, b in zip(params[::2], params[1::2]):
        Z = (As[-1] @ W if net.rows else W @ As[-1]) + b
        As += [activate(Z)] if W is not params[-2] else []
    if net.layers[-1] == 1:
        A = 1 / (1 + np.exp(-Z))
        J, dZ = -np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A)) / m, A - Y
    else:
        A = np.exp(Z - Z.max(classes, keepdims=True))
        A /= A.sum(classes, keepdims=True)
        if net.rows:
            J, dZ = -np.log(A[np.arange(m), Y]).sum() / m, A
            dZ[np.arange(m), Y] -= 1
        else:
            J, dZ = -np.sum(Y * np.log(A)) / m, A - Y
    grads = []
    for W, A in zip(params[-2::-2], As[::-1]):
        dW = (np.dot(A.T, dZ) if net.rows else np.dot(dZ, A.T)) / m
        grads[:0] = dW, dZ.sum(1 - classes, keepdims=not net.rows) / m
        if A is not X:
            dZ = (np.dot(dZ, W.T) if net.rows else np.dot(W.T, dZ)) * slope(A)
    return J, grads


def numpy_gradient(case):
    if isinstance(case, Net):
        params, X, Y = case.data()
        yield "NumPy", functools.partial(by_hand, case, params, X, Y)
        if case.size == "products" and not case.rows:
            dZ = params[0] @ X

            def products():
                np.matmul(params[0], X)
                np.matmul(dZ, X.T)

            yield "products alone", products


def numpy_prediction(net):
    params, X, _ = net.data()
    yield "NumPy", lambda: forward(net, BY_HAND[net.activation][0], params, X) > 0


# The examples' models for the peers, which lack NumPy's dispatch


def model(name, xp, log_softmax, patches, amax):
    def binary(z, y):
        return (xp.logaddexp(z, 0 * z) - y * z).mean()

    def recurrent(p, bits, sums):
        h, outputs = xp.tanh(bits[0] @ p["Wx"] + p["bh"]), []
        for x in bits[1:]:
            outputs.append(h @ p["Wy"] + p["by"])
            h = xp.tanh(x @ p["Wx"] + h @ p["Wh"] + p["bh"])
        return binary(xp.stack([*outputs, h @ p["Wy"] + p["by"]]), sums)

    def convolution(p, images, one_hot):
        m = len(images)
        maps = patches(images) @ p["kernels"].reshape(9, -1) + p["bias"]
        pooled = amax((maps * (maps > 0)).reshape(m, 3, 2, 3, 2, -1), (2, 4))
        return -(one_hot * log_softmax(pooled.reshape(m, -1) @ p["W"] + p["b"], -1)).sum() / m

    def attention(p, tokens, one_hot):
        x = p["symbol"][tokens] + p["position"]
        scores = (x @ p["query"]) @ (x @ p["key"]).mT / x.shape[-1] ** 0.5
        logits = xp.exp(log_softmax(scores, -1)) @ (x @ p["value"])
        return -(one_hot * log_softmax(logits, -1)).sum(-1).mean()

    return functools.partial(chain, xp) if name == "chain" else locals()[name]


def windows(xp, images):
    shifted = [images[:, i : i + 6, j : j + 6] for i in range(3) for j in range(3)]
    return xp.stack(shifted, -1)


def flat(params):
    return [params[key] for key in sorted(params)] if isinstance(params, dict) else params


def converted(convert, params):
    if isinstance(params, dict):
        return {key: convert(value) for key, value in params.items()}
    return list(map(convert, params))


# PyTorch


def torch_logits(net, params, X):
    import torch

    A, activate = X, getattr(torch.nn.functional, net.activation)
    for i in range(0, len(params), 2):
        Z = torch.addmm(params[i + 1], *((A, params[i]) if net.rows else (params[i], A)))
        A = activate(Z) if i + 2 < len(params) else Z
    return A


def torch_gradient(case):
    import torch
    from torch.nn import functional as F

    params, X, Y = case.data()
    params = converted(lambda p: torch.tensor(p, requires_grad=True), params)
    X, Y, leaves = torch.tensor(X), torch.tensor(Y), flat(params)
    if not isinstance(case, Net):
        loss = model(case.name, torch, F.log_softmax, functools.partial(windows, torch), torch.amax)
    elif case.layers[-1] == 1:
        loss = lambda p, X, Y: F.binary_cross_entropy_with_logits(torch_logits(case, p, X), Y)
    elif case.rows:
        loss = lambda p, X, Y: F.cross_entropy(torch_logits(case, p, X), Y)
    else:
        loss = lambda p, X, Y: -(Y * F.log_softmax(torch_logits(case, p, X), 0)).sum() / case.m

    def run():
        J = loss(params, X, Y)
        return J.detach(), torch.autograd.grad(J, leaves)

    yield "PyTorch", run


def torch_prediction(net):
    import torch

    params, X, _ = net.data()
    params, X = converted(torch.tensor, params), torch.tensor(X)
    yield "PyTorch", lambda: torch_logits(net, params, X) > 0


# JAX


def jax_modules():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax, jax.numpy


def jax_loss(net, params, X, Y):
    jax, jnp = jax_modules()
    Z = forward(net, getattr(jax.nn, net.activation), params, X)
    if net.layers[-1] == 1:
        return jnp.mean(jax.nn.softplus(Z) - Y * Z)
    if net.rows:
        return -jnp.take_along_axis(jax.nn.log_softmax(Z, 1), Y[:, None], 1).mean()
    return -jnp.sum(Y * jax.nn.log_softmax(Z, 0)) / Y.shape[1]


def jax_gradient(case):
    jax, jnp = jax_modules()
    if isinstance(case, Net):
        loss = functools.partial(jax_loss, case)
    else:
        loss = model(case.name, jnp, jax.nn.log_softmax, functools.partial(windows, jnp), jnp.max)
    fast, arguments = jax.jit(jax.value_and_grad(loss)), jax.tree.map(jnp.asarray, case.data())

    def run():
        J, grads = fast(*arguments)
        return J.block_until_ready(), grads

    yield "JAX", run


def jax_prediction(net):
    jax, jnp = jax_modules()
    params, X, _ = jax.tree.map(jnp.asarray, net.data())
    fast = jax.jit(lambda p, X: forward(net, getattr(jax.nn, net.activation), p, X) > 0)
    yield "JAX", lambda: fast(params, X).block_until_ready()


def jax_training(net, steps):
    jax, jnp = jax_modules()
    params, X, Y = jax.tree.map(jnp.asarray, net.data())
    gradient, each = jax.value_and_grad(functools.partial(jax_loss, net)), jax.tree.map

    @jax.jit
    def descend(params, X, Y):
        def step(params, _):
            J, grads = gradient(params, X, Y)
            return each(lambda p, g: p - LR * g, params, grads), J

        return jax.lax.scan(step, params, length=steps)[1]

    @jax.jit
    def adam(params, X, Y, order):
        def step(state, batch):
            params, v, s, t = state
            J, grads = gradient(params, X[:, batch], Y[:, batch])
            v = each(lambda v, g: 0.9 * v + 0.1 * g, v, grads)
            s = each(lambda s, g: 0.999 * s + 0.001 * g * g, s, grads)
            move = lambda v, s: v / (1 - 0.9**t) / (jnp.sqrt(s / (1 - 0.999**t)) + 1e-8)
            return (each(lambda p, v, s: p - LR * move(v, s), params, v, s), v, s, t + 1), J

        zeros = each(jnp.zeros_like, params)
        return jax.lax.scan(step, (params, zeros, zeros, 1.0), order)[1]

    order = [jnp.asarray(batches(net, steps))] if net.batch else []
    yield "JAX", lambda: (adam if net.batch else descend)(params, X, Y, *order).block_until_ready()


# HIPS autograd


def autograd_gradient(case):
    import autograd
    import autograd.numpy as anp

    def loss(params, X, Y):
        Z = forward(case, anp.tanh, params, X)
        return anp.mean(anp.logaddexp(0, Z) - Y * Z)

    if case.size == "small" and case.activation == "tanh" and case.layers[-1] == 1:
        yield "autograd", functools.partial(autograd.value_and_grad(loss), *case.data())


# tinygraph


def tinygraph_loss(case):
    import tinygraph as tg

    if not isinstance(case, Net):
        return functools.partial(chain, np) if case.name == "chain" else __import__(case.name).loss
    activate = getattr(tg, case.activation)

    def loss(params, X, Y):
        Z = forward(case, activate, params, X)
        if case.written_out:
            A = 1 / (1 + np.exp(-Z))
            return -np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A)) / case.m
        if case.layers[-1] == 1:
            return tg.log_loss(tg.sigmoid(Z), Y)
        if case.rows:
            return -np.mean(tg.log_softmax(Z, 1)[np.arange(case.m), Y])
        return tg.cross_entropy(tg.softmax(Z, 0), Y)

    return loss


def eager_gradient(case):
    import tinygraph as tg

    loss, (values, X, Y) = tinygraph_loss(case), case.data()
    params = converted(tg.parameter, values)
    leaves = flat(params)

    def backward():
        J = loss(params, X, Y)
        J.backward()
        return J.value, [p.grad for p in leaves]

    yield "backward", backward
    yield "grad", functools.partial(tg.value_and_grad(loss), values, X, Y)
    fast = tg.jit(tg.value_and_grad(loss), backend="numpy")
    yield "jit numpy", functools.partial(fast, values, X, Y)


def compiled_gradient(case):
    import tinygraph as tg

    gradient, data = tg.value_and_grad(tinygraph_loss(case)), case.data()
    yield "jit", functools.partial(tg.jit(gradient), *data)
    yield "jit native", functools.partial(tg.jit(gradient, backend="native"), *data)


def network(net):
    import tinygraph as tg

    last = "sigmoid" if net.layers[-1] == 1 else "softmax"
    made = tg.Network(net.layers, [net.activation] * (len(net.layers) - 2) + [last])
    values, X, Y = net.data()

    def reset():
        for p, value in zip(made.parameters.values(), values):
            p.value = value

    reset()
    return made, reset, X, Y


def compiled_prediction(net):
    made, _, X, _ = network(net)
    yield "predict", functools.partial(made.predict, X)


def compiled_training(net, steps):
    import tinygraph as tg

    made, reset, X, Y = network(net)
    params, loss = list(made.parameters.values()), tinygraph_loss(net)
    optimizer = (tg.optim.Adam if net.batch else tg.optim.SGD)(params, LR)
    counter, order = tg.Tensor(0), batches(net, steps) if net.batch else None

    @tg.jit
    def step(X, Y, order):
        if order is not None:
            batch = order[counter]
            X, Y, counter.value = X[:, batch], Y[:, batch], counter + 1
        J = loss(params, X, Y)
        J.backward()
        optimizer.step()
        return J

    def repeat():
        reset()
        for tensor in [counter, *[t for state in optimizer.state for t in state.values()]]:
            tensor.value = 0
        return step.repeat(steps, X, Y, order)

    def fit():
        reset()
        how = {"optimizer": "adam", "batch_size": net.batch} if net.batch else {}
        losses = made.fit(X, Y, steps=steps, lr=LR, **how).losses
        return None if net.batch else losses  # it shuffles in its own way

    yield "repeat", repeat
    yield "fit", fit
