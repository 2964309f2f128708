import pytest

from runner.errors import BadInput
from runner.git.repository import Repository
from runner.git.sources import contents, module_file, snapshot
from runner.git.trees import WorkingTree
from tests.support.repos import ScratchRepo, write_files

FILES = {"app/bot.py": "bot", "app/deep/é help.py": "help", "run.sh": "run", "evals/suite.yaml": "suite"}


@pytest.fixture
def repo(tmp_path):
    repo = ScratchRepo(tmp_path / "repo")
    repo.commit(FILES)
    return repo


def both_trees(repo):
    return Repository.local(repo.path).tree(repo.commit()), WorkingTree(repo.path)


def take(tree, globs=None, folder=""):
    return snapshot(tree, globs, folder=folder, exclude={"evals/suite.yaml"})


def files_of(tree, *args):
    entries = take(tree, *args).entries
    blobs = dict(contents(tree, entries))
    return {path: blobs[blob].decode() for path, _, blob in entries}


def test_a_commit_and_its_clean_working_tree_are_one_snapshot(repo):
    (repo.path / "run.sh").chmod(0o755)
    repo.write({".gitattributes": "*.txt text eol=crlf", "windows.txt": "a\r\n"})
    commit, working = both_trees(repo)
    assert take(commit) == take(working)
    assert files_of(commit) == files_of(working)
    assert {path: mode for path, mode, _ in take(commit).entries}["run.sh"] == "100755"
    assert "evals/suite.yaml" not in files_of(commit)


def test_a_name_may_hold_any_space(repo):
    repo.write({"利用\u3000規約.md": "terms", "9.00\u202fAM.txt": "note", "Icon\r": ""})
    for tree in both_trees(repo):
        assert {"terms", "note"} <= set(files_of(tree).values())
        assert "Icon\r" not in files_of(tree)


def test_a_snapshots_id_is_the_same_in_every_release(repo):
    assert (
        take(WorkingTree(repo.path)).id == "1c071b60d918a4bc43a35f286b08c2f9bb5bca26899771dd46a3d801f2282b7c"
    )


def test_edits_count_and_reports_do_not(repo):
    before = take(WorkingTree(repo.path))
    noise = ["result.json", "x.xml", ".env", "env/pyvenv.cfg", "env/lib/a.py", "node_modules/a.js"]
    repo.write(dict.fromkeys([*noise, "evals/suite.yaml"], "new"))
    assert take(WorkingTree(repo.path)) == before
    repo.write(dict.fromkeys(noise) | {"app/deep/é help.py": "changed", "app/new.py": "new", "run.sh": None})
    edited = take(WorkingTree(repo.path))
    assert before.id != edited.id == take(both_trees(repo)[0]).id


def add_submodule(repo, digit="1"):
    """As a clone without --recurse-submodules has it: an empty folder."""
    (repo.path / "vendor").mkdir(exist_ok=True)
    repo.write({".gitmodules": '[submodule "vendor"]\npath = vendor\n'})
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{digit * 40},vendor")


def test_for_a_deployment_moving_a_submodule_is_a_change(repo):
    ids = set()
    for digit in "12":
        add_submodule(repo, digit)
        for tree in both_trees(repo):
            ids.add(snapshot(tree, ["**/*.py"], folder="", exclude=(), runs=False).id)
    assert len(ids) == 2


def test_nothing_is_silently_missing_from_a_submodule(repo):
    before = take(WorkingTree(repo.path))
    add_submodule(repo)
    (repo.path / "lib").symlink_to("vendor/lib")
    for tree in both_trees(repo):
        for globs in (None, ["vendor"], ["vendor/lib"], ["**/*.py"], ["app", "lib"]):
            with pytest.raises(BadInput, match=r"would run without (lib|vendor)"):
                take(tree, globs)
        for use, path in ((tree.read, "vendor/a.md"), (tree.read, "lib/a.md"), (tree.glob, "**/*.yaml")):
            with pytest.raises(BadInput, match="into the submodule vendor"):
                use(path)
        assert tree.glob("*.sh") == ["run.sh"]
        assert take(tree, ["!vendor/", "!lib", "!.gitmodules"]) == before


def test_a_git_lfs_file_is_refused_even_where_the_checkout_has_its_content(repo):
    before = take(WorkingTree(repo.path))
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 5000\n"
    repo.git("config", "filter.lfs.clean", f"cat > /dev/null; printf '{pointer}'")
    repo.write({".git/info/attributes": "*.bin filter=lfs", "app/index.bin": "x" * 5000})
    for tree in both_trees(repo):
        with pytest.raises(BadInput, match=r'without app/index.bin.*"!\.\./app/index.bin"'):
            take(tree, None, "evals")
        assert take(tree, ["!../**/*.bin"], "evals") == before
        # A later commit can excuse a file that was never there, and no other.
        later = snapshot(tree, None, folder="", exclude={"evals/suite.yaml"}, later_globs=["!app"])
        assert later == before


def test_outside_git_data_counts_too(tmp_path):
    noise = [
        ".env",
        ".cache/a.py",
        "env/pyvenv.cfg",
        "env/a.py",
        "node_modules/a.js",
        "results-2.json",
        "a.log",
    ]
    write_files(tmp_path, dict.fromkeys(["bot.py", "data/docs.json", *noise], "x") | {"redirected.json": ""})
    assert list(files_of(WorkingTree(tmp_path))) == ["bot.py", "data/docs.json"]


def test_globs_start_at_the_suites_folder(repo):
    for tree in both_trees(repo):
        assert list(files_of(tree, ["../app/*.py", "suite.yaml"], "evals")) == [
            "app/bot.py",
            "evals/suite.yaml",
        ]
        assert take(tree, ["app/"]) == take(tree, ["**/*.py"])
        assert module_file(tree, "evals", "app.bot:answer") == "app/bot.py"
        for glob, message in (
            ("*.rs", "matches no file"),
            ("../*", "leads outside"),
            ("*a" * 40, "wildcards"),
        ):
            with pytest.raises(BadInput, match=message):
                take(tree, [glob])


def test_too_much_source_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "weights.bin").open("wb") as file:
        file.truncate(257 << 20)
    with pytest.raises(BadInput, match=r"256 MB.*`sources`"):
        take(WorkingTree(tmp_path))


def test_links_are_followed_inside_the_root_and_never_out_of_it(repo, tmp_path):
    write_files(tmp_path, {"secret.txt": "secret"})
    inside = {"lib": "app/deep", "evals/bot.py": "../app/bot.py"}
    outside = {
        "up": "..",
        "absolute": tmp_path / "secret.txt",
        "hop": "up/secret.txt",
        "config": ".git/config",
    }
    for name, target in (inside | outside | {"loop": "loop"}).items():
        (repo.path / name).symlink_to(target)
    for tree in both_trees(repo):
        assert (tree.read("evals/bot.py"), tree.glob("lib/*.py")) == (b"bot", ["lib/é help.py"])
        found = files_of(tree)
        assert (found["evals/bot.py"], found["lib/é help.py"], len(found)) == ("bot", "help", 5)
        escapes = [
            "up/secret.txt",
            "absolute",
            "hop",
            "config",
            "../secret.txt",
            str(tmp_path / "secret.txt"),
        ]
        for path in [*escapes, ".git/config", "loop", "a\0", "app", "x" * 300]:
            with pytest.raises(BadInput):
                tree.read(path)
        with pytest.raises(BadInput, match="leads outside"):
            tree.glob("up/*.txt")


def test_a_tree_made_by_hand_cannot_name_a_parent_folder(repo):
    app = repo.git("rev-parse", "HEAD:app")
    listing = "".join(f"040000 tree {app}\t{name}\n" for name in ("..", ".git", "app"))
    sha = repo.git("commit-tree", "-m", "Hostile", repo.git("mktree", stdin=listing))
    assert list(files_of(Repository.local(repo.path).tree(sha))) == ["app/bot.py", "app/deep/é help.py"]
