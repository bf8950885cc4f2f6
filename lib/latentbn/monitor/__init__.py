"""Our shift monitor: has a batch of inputs changed, and which of them are unusual?

`monitor` joins the parts. `nodes` says what is measured of each layer, `surprise` scores single
inputs, `comparison` tests a batch, `timeline` tests a stream, `accuracy` estimates what a shift
costs, and `input_summary` describes the inputs.
"""
