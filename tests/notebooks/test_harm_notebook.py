def test_15_the_gate_passes_a_harmless_shift_and_labels_make_the_range_hold(results_of):
    found = results_of("15_harm")
    assert not found["gate"]["Easy classes only"]["harmful"]
    assert not found["gate"]["Slightly darker tones"]["harmful"]
    assert found["gate"]["Slightly darker tones"]["shifted"]
    errors = found["errors"]
    assert errors["MNIST, held out, attack"] > errors["MNIST, held out, corruption"]
    assert found["held_with_50_labels"]["MNIST"] > 80
