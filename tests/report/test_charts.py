from world4scorer.report.charts import WIDTH, training_charts


def test_every_logged_loss_gets_a_chart_with_the_planners_that_logged_it():
    ours = [{"step": 1, "imitation": 3.0}, {"step": 2, "imitation": 2.0, "lane_offset": 0.5}]
    curves = {
        "ours": {"losses": ours, "validation": [{"step": 2, "pdms": 50.0}]},
        "blind": {"losses": [{"step": 1, "imitation": 4.0}], "validation": []},
    }
    steps = {
        chart.title: {planner: [2 * x / WIDTH for x, _ in line] for planner, line in chart.lines.items()}
        for chart in training_charts(curves)
    }
    assert steps == {
        "Validation PDMS": {"ours": [2]},
        "Imitation loss": {"ours": [1, 2], "blind": [1]},
        "Lane offset loss": {"ours": [2]},
    }
