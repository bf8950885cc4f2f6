def test_15_the_loop_holds_its_risk_where_an_ordinary_interval_does_not(results_of):
    found = results_of("15_harm")
    risks = found["looks"]
    assert risks["the gate's evidence, every 10 labels"] <= 5
    assert risks["an ordinary interval, every 10 labels"] > 10
    assert found["made_up"]["harmless labels"] <= 150
    assert found["real"]["lost"] >= 3
    assert found["real"]["passed"] <= 5
    assert found["chosen_rows_pass"] == 0
