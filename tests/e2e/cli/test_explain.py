def test_both_plugins_refuse_an_unknown_rule_with_exit_1(sh):
    for plugin in sh.crdsafe, sh.helm_crdsafe:
        assert "there is no rule named 'nonsense'" in plugin("explain", "nonsense", expect=1).err


def test_a_usage_error_exits_1_and_names_the_host(sh):
    assert "Usage: kubectl crdsafe explain" in sh.crdsafe("explain", "--nonsense", expect=1).err
    assert "Usage: helm crdsafe explain" in sh.helm_crdsafe("explain", "--nonsense", expect=1).err
