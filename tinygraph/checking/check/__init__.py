"""`tg.check`: a backward pass as the learner wrote it.

A trial is one way to call the code (`trials`). Its gradients are paired with its inputs (`pairing`)
and held against finite differences of its own forward pass (`judging`). Where the call is not
certain, several are tried (`search`). Only then is a cause and a line looked for (`explaining`).
"""
