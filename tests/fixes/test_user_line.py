import pytest

from syncscope.fixes.user_line import UserLine


@pytest.mark.parametrize(
    ("line", "kind", "words"),
    [
        ("running += loss.item() * len(y)", "sum-on-gpu", "running += loss.detach().double() * len(y)"),
        ("hits = hits + (a == y).sum().cpu().item()", "sum-on-gpu", "(a == y).sum().detach()`, starting from 0"),
        ("tokens += (labels != 0).sum().item() * world", "sum-on-gpu", "int(tokens)"),
        ("total += weights[index.item()]", "table-on-gpu", "weights[index[None]][0]"),
        ("alpha = self.alphas[t] ** 0.5", "table-on-gpu", "If t is a GPU tensor"),
        ("stats['loss'] += float(loss)", "sum-on-gpu", "float(stats['loss'])"),
        ("losses.update(loss.item(), n)", "sum-on-gpu", "losses.update(loss.detach().double(), n)"),
        ("history.append(err.item())", "collect-on-gpu", "torch.stack(history).tolist()"),
        ('print(f"loss {loss.item():.3f}")', "log-rarely", "step % 100"),
        ('writer.add_scalar("loss", loss, step)', "log-rarely", "step % 100"),
        ("if math.isnan(cost.item()):", "check-rarely", "torch.isfinite(cost)"),
        ("if not torch.isfinite(total).all(): continue", "check-rarely", "torch.isfinite(total)"),
        ("while error > limit:", "exit-rarely", "not (error > limit)"),
        ("elif token == eos_id:", "exit-rarely", "step % 8 == 0 and token == eos_id"),
        ("if gap.item() < 0.1: break", "exit-rarely", "gap.item() < 0.1"),
        ("if norm > 1:", "choose-on-gpu", "torch.where"),
        ("ok = any(scores > 0)", "reduce-on-gpu", "(scores > 0).any()"),
        ("top = max(p.norm() for p in ps)", "reduce-on-gpu", "torch.stack([p.norm() for p in ps]).max()"),
        ("best = max(best, score)", "compare-on-gpu", "torch.maximum(torch.as_tensor(best), torch.as_tensor(score))"),
        ("if pad not in ids:", "search-on-gpu", "~(ids == pad).any()"),
        ("x = x[: length.item()]", "size-on-host", "Keep length as"),
        ("seen, reward = env.step(action.item())", "hide-needed-wait", "has to stay"),
    ],
)
def test_a_read_is_answered_in_the_users_own_names(line, kind, words):
    fix = UserLine(line).for_read()
    assert (fix.kind, words in fix.sentence) == (kind, True)


@pytest.mark.parametrize(
    "line",
    [
        "total += int(x.sum())",
        "total += a.item() + math.log(b.item())",
        "bar.update(n.item())",
        "loss.item(),",
        "x = (",
        "-" * 500 + "1",
        "\0",
        None,
    ],
)
def test_a_line_that_does_not_tell_gets_no_guess(line):
    assert UserLine(line).for_read() is None


@pytest.mark.parametrize(
    "line",
    [
        "total += x.mean().item() * 3",
        "total = 0.9 * total + 0.1 * float(x.max())",
        "total -= (x > 0).sum().cpu().item() / 2",
    ],
)
def test_a_rewritten_sum_gives_the_same_number(line):
    torch = pytest.importorskip("torch")
    totals = []
    for code in (line, UserLine(line).for_read().parameters["line"]):
        names = {"total": 0.0}
        for seed in range(20):
            names["x"] = torch.randn(64, generator=torch.Generator().manual_seed(seed)).bfloat16()
            exec(code, names)
        totals.append(float(names["total"]))
    assert totals[1] == pytest.approx(totals[0], rel=1e-12)


def test_indices_masks_and_views_are_named():
    assert UserLine("y = table[rows] + bias[rows]").for_index().parameters == {"index": "rows"}
    assert UserLine("y = table[rows].to(device)").for_index() is None
    assert UserLine("y = table[rows]  # needs no .to(device)").for_index().parameters == {"index": "rows"}
    assert UserLine("y = table[rows] + torch.clamp(").for_index().parameters == {"index": "rows"}
    assert UserLine("self.table[self.rows, 0]) * 2").for_index().parameters == {"index": "self.rows"}
    assert UserLine("y = table[rows].to(").for_index() is None
    assert UserLine("y = model(table[0],").for_index() is None
    assert UserLine("loss = err[valid].mean()").for_mask().parameters == {"x": "err", "mask": "valid"}
    assert UserLine("h[h < 0] = other[h < 0]").for_mask().kind == "assign-with-where"
    assert UserLine("y = staged[:, :n].to(dev, non_blocking=True)").upload()["view"] == "staged[:, :n]"
    assert UserLine("y = staged[:n].cuda()").upload() == {"source": "staged[:n]", "device": '"cuda"'}
    assert "frames.to(" in UserLine("out.append(frames.cpu().numpy())").for_download().sentence


def test_the_line_is_never_run(tmp_path):
    UserLine(f"total += open({str(tmp_path / 'ran')!r}, 'w').item()").for_read()
    assert list(tmp_path.iterdir()) == []
