def test_07_bayesian_svm_is_as_good_as_a_gaussian_process_and_ignores_noise(results_of):
    results = results_of("07_bayesian_svm")
    ours, process = (results["quality"][name] for name in ("Bayesian SVM", "Gaussian process"))
    assert results["gradient_gap"] < 1e-5
    assert ours["test error"] < process["test error"] + 0.02
    assert ours["log-loss"] < process["log-loss"] + 0.03
    assert ours["points kept"] < process["points kept"]
    assert results["on_noise"] < 0.1
    assert results["linear_gap"] < 0.1
    assert results["preferred"] == {"linear rule": "linear", "half moons": "gaussian"}
    assert (
        results["rare_flag"]["relevance, slides"]
        > 0.9
        > 9 * results["rare_flag"]["relevance, rank"]
    )


def test_08_selection_keeps_few_features_and_loses_little(results_of):
    results = results_of("08_feature_selection")
    assert results["single_share"] > 0.9
    assert results["single_error"] < 0.08
    assert results["n_selected"] <= 15
    assert results["selected_true"] >= results["n_selected"] - 1
    assert results["selected_error"] < results["error_on_all"] + 0.03
    assert len(results["error_at_top"]) == 3
    assert results["command_score"] > 0.97
    assert (
        1 <= results["kept"]["printed, any rise"] <= results["kept"]["printed, one standard error"]
    )
    assert results["churn"]["rank"]["all drivers above all noise"] >= 9
    assert results["churn"]["rank, shuffled labels"]["warned"] >= 9
