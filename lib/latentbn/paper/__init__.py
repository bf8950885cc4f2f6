"""The method of Alshareef, Berthier, Schewe and Huang (2022). Where to find each part of the paper:

    Section 3     features of a layer, the maps lambda     extraction.py
                  their intervals                          intervals.py
                  the Bayesian network, Pr(x in B)         network.py
                  random_shift                             sensitivity.py
    Section 4.1   pairwise comparison, Table 2             pairwise.py
    Section 4.2   Algorithm 1, Table 1, their noise floor  sensitivity.py
                  the ten distances                        distances.py
    Section 4.3   Equation 1, the weights                  distances.py
    Section 5.2   the attacks' shift, over many settings   sweep.py
    Section 6     coverage                                 coverage.py

    Figures 1 to 5, and pictures of Table 2                figures.py
    Figures 6 to 12                                        shift_figures.py

Activations become *features*, and features become interval numbers, called *codes*. Each formula
works on plain arrays. features.py reads a model's features, and abstraction.py fits `Abstraction`.
A public function such as `sensitivity` stands beside its formula, and applies it to one of those.
The sweep does the same for many abstractions at once.
"""
