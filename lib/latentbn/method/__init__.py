"""The method of Alshareef, Berthier, Schewe and Huang (2022) on plain arrays, one file per idea.

    Section 3     extraction, intervals, network; abstraction joins them; random_shift
    Section 4.1   pairwise_comparison
    Section 4.2   algorithm_1_sensitivity, distances
    Section 4.3   equation_1_weights
    Section 6     coverage, steering
    Ours          discriminant, decision_tables, integrated_gradients, hot_spot

Activations become *features*, and features become interval numbers, called *codes*. Nothing here
knows a model or loads a deep-learning framework.
"""
