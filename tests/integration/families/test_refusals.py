"""What would make a draw wrong stops the start, with its reason."""

import pytest

ADAPTIVE = '{"method": "dspark", "enable_adaptive_verification": true}'


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--speculative-config", ADAPTIVE], "Adaptive verification"),
        (["--speculative-config.enable-adaptive-verification", "true"], "Adaptive verification"),
        (["--enable-batch-sharded-sampling"], "Batch-sharded sampling"),
        (["--diffusion-config", '{"canvas_length": 32}'], "A diffusion model"),
    ],
)
def test_a_feature_is_refused_unless_the_server_only_observes(flags, reason, capsys):
    from gadserve.integration import launch

    with pytest.raises(SystemExit):
        launch.parse(flags)
    assert reason in capsys.readouterr().err
    assert launch.parse([*flags, "--gad-observe"]).gad_observe
