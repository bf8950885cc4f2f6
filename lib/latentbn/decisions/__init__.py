"""Our additions on what a classifier's decision rests on.

`importance` ranks an abstraction's features. `network` and `tables` are the decision network, with
`gradients` for its maps and `classes` for its findings. `generation` picks test inputs and
makes new ones.
"""
