"""Makes a trained detector faster by removing its least useful channels and residual blocks.

`stages.py` is the whole procedure, from `inputs.py` to `table.py`. Each stage is one cut by
`cutter.py`, and training by `recovery.py`. For a cut, `structure.py` finds what may be removed,
`importance.py` rates it, `choice.py` orders it, `speed.py` finds how much must go, `cutting.py`
removes that, and `refit.py` makes up for it.
"""
