"""Hadoop Streaming's contract: a task's folder, environment, standard error and exit status."""

import signal
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.adapter_commands import (
    part_contents,
    run_streaming,
    stored_report,
    streaming_parts,
    write_file,
)
from tests.support.processes import is_running, names_in, python_process, run_python, wait_until
from unskew import ConfigError, Engine
from unskew.adapters.hadoop import distributed_cache
from unskew.adapters.hadoop.reporter import Reporter
from unskew.node.heartbeat import Heartbeat

RUNS_ON_RAY = True
embedded_only = pytest.mark.embedded_only
ONCE = "-D mapreduce.map.maxattempts=1"


@pytest.fixture(autouse=True)
def _in_tmp_path(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").write_text("a\n")


def shell_script_flags(source, role="mapper"):
    return f"-files {write_file(f'{role}.sh', source)} -{role} {role}.sh"


@pytest.mark.parametrize("most_carried", [1 << 20, 0])
def test_shipped_files_appear_in_the_tasks_folder(monkeypatch, most_carried):
    monkeypatch.setattr(distributed_cache, "_MOST_EMBEDDED_BYTES", most_carried)
    write_file("lib/helper.py", "WORD = 'imported'")
    write_file("data/deep/words", "shipped")
    with tarfile.open("t.tgz", "w:gz") as tar, zipfile.ZipFile("z.zip", "w") as archive:
        tar.add("data/deep/words", "inner/words")
        archive.writestr("run", "#!/bin/sh\necho zipped")
    write_file(
        "bin/map.py",
        f"""
        #!{sys.executable}
        import helper, os
        print(helper.WORD, *sorted(os.listdir()))
        for name in "alias", "data/deep/words", "t/inner/words":
            print(open(name).read(), flush=True)
        os.system("z.zip/run")
        """,
    )
    [found] = streaming_parts(
        "-files lib/helper.py,data/deep/words#alias,data -archives t.tgz#t,z.zip "
        "-file bin/map.py -mapper bin/map.py -reducer NONE"
    )
    names = ["alias", "data", "helper.py", "map.py", "t", "z.zip"]
    assert found.decode().split() == ["imported", *names, *["shipped"] * 3, "zipped"]


@embedded_only
def test_an_archive_cannot_write_outside_its_folder():
    with tarfile.open("t.tar", "w") as tar:
        tar.add("in", "../../escaped")
    result = run_streaming("-archives t.tar -mapper cat")
    assert (result.exit_code, "cannot unpack the archive" in result.stderr) == (1, True)


@embedded_only
def test_a_tar_is_refused_by_a_python_that_cannot_confine_it(monkeypatch):
    with tarfile.open("t.tar", "w") as tar:
        tar.add("in")
    monkeypatch.delattr(tarfile, "tar_filter")
    monkeypatch.setattr(distributed_cache, "tarfile", tarfile)
    with pytest.raises(ConfigError, match=r"before 3\.11\.4"):
        distributed_cache.unpack([distributed_cache.shipped_file("t.tar", True)], "shipped")


@embedded_only
def test_a_script_in_the_working_folder_need_not_be_shipped():
    write_file("scripts/m.py", "print(input().upper())")
    assert streaming_parts(f"-mapper '{sys.executable} scripts/m.py'") == [b"A\t\n"]


def test_the_environment_has_the_properties_in_both_spellings():
    write_file(
        "c.xml",
        "<configuration><property><name>x.y</name><value>1</value></property></configuration>",
    )
    names = (
        "my_own_name x_y TWO mapred_job_name mapreduce_job_name mapred_reduce_tasks "
        "mapreduce_task_ismap mapred_task_partition mapreduce_job_id mapred_tip_id mapred_task_id"
    )
    source = f"cat >/dev/null; touch $TMPDIR/x; for name in {names}; do printenv $name; done"
    found = streaming_parts(
        f"{shell_script_flags(source, 'reducer')} -mapper cat -conf c.xml -D my.own-name=a=b "
        "-D TWO=lost -cmdenv 'TWO=two words' -jobconf mapred.job.name=n -numReduceTasks 2",
        b"b\n",
    )
    *values, job, task, attempt = found[1].decode().split("\t\n")[:-1]
    assert values == ["a=b", "1", "two words", "n", "n", "2", "false", "1"]
    assert task == job.replace("job", "task") + "_r_000001"
    assert attempt == task.replace("task", "attempt") + "_0"
    assert stored_report()["name"] == "n"


def test_only_the_winning_attempt_gives_records_counters_and_side_files():
    source = """
        echo $mapreduce_task_attempt_id | tail -c 2 | tee $mapreduce_task_output_dir/side
        touch $mapred_work_output_dir/of$(echo $mapreduce_task_attempt_id | tail -c 2)
        echo 'reporter:counter:g,tries,1' >&2
        printf 'reporter:counter: g,other name,-5 \\nreporter:counter:g,bad, 1\\nreporter:x\\n' >&2
        printf reporter:counter:g,unended,2 >&2
        case $mapreduce_task_attempt_id in *_3) ;; *) exit 1; esac
    """
    assert streaming_parts(shell_script_flags(source)) == [b"3\t\n"]
    assert stored_report()["counters"] == {"g,other name": -5, "g,tries": 1, "g,unended": 2}
    assert stored_report()["retries"] == 3
    assert names_in(Path("out")) == ["_SUCCESS", "_report.json", "of3", "part-00000", "side"]
    assert Path("out/side").read_text() == "3\n"


@embedded_only
def test_two_side_files_of_one_name_are_an_error():
    result = run_streaming(f"{shell_script_flags('touch $mapred_work_output_dir/x')} -input in in")
    assert (result.exit_code, "'x' twice" in result.stderr) == (1, True)


@embedded_only
@pytest.mark.parametrize(
    ("role", "flags", "attempts"),
    [
        ("mapper", "", 4),
        ("mapper", "-D mapred.map.max.attempts=2", 2),
        (
            "reducer",
            "-mapper cat -D mapred.map.max.attempts=2 -D mapreduce.reduce.maxattempts=5",
            5,
        ),
        ("mapper", "--retries 0", 1),
    ],
)
def test_a_failing_command_is_tried_so_often_and_quoted(role, flags, attempts):
    source = f"echo >>{Path.cwd()}/tries; printf 'reporter:status:busy\\nsad \\033[2J' >&2; exit 3"
    result = run_streaming(f"{shell_script_flags(source, role)} {flags}")
    assert (result.exit_code, Path("tries").read_text()) == (1, "\n" * attempts)
    assert f"the {role} '{role}.sh' exited with status 3" in result.stderr
    assert "'busy'" in result.stderr and "sad \\x1b[2J" in result.stderr
    assert not Path("out").exists()


@embedded_only
def test_the_exit_status_alone_decides():
    assert streaming_parts("-mapper 'head -1' -reducer 'head -1'", b"a\n" * 10**6) == [b"a\t\n"]
    assert run_streaming("-mapper 'grep b' --overwrite").exit_code == 1
    assert streaming_parts("-mapper 'grep b' -D stream.non.zero.exit.is.failure=false") == [b""]
    result = run_streaming("-mapper true -reducer false --overwrite")
    assert (result.exit_code, "'false' exited with status 1" in result.stderr) == (1, True)
    assert (
        "killed by signal 9"
        in run_streaming(f"{shell_script_flags('kill -9 $$')} --overwrite").stderr
    )


@embedded_only
def test_all_three_pipes_are_served_at_once():
    source = "yes reporter:counter:a,b,1 | head -20000 >&2; seq 200000; cat"
    [found] = streaming_parts(
        f"{shell_script_flags(source)} -D mapreduce.job.maps=1", b"x\n" * 10**6
    )
    assert (found.count(b"\n"), stored_report()["counters"]) == (1_200_000, {"a,b": 20_000})


@embedded_only
def test_a_silent_command_times_out_and_a_slow_one_does_not(monkeypatch, tmp_path):
    Path("pid").touch()  # a starved shell may time out before it gets so far
    source = f"sleep 60 & echo $! >{Path.cwd()}/pid; wait"
    result = run_streaming(f"{shell_script_flags(source)} -D mapred.task.timeout=500 {ONCE}")
    assert (result.exit_code, "timed out" in result.stderr) == (1, True)
    wait_until(lambda: not any(is_running(int(pid)) for pid in Path("pid").read_text().split()))

    # The task runs in this process, where each status line takes 40 s on its clock.
    heard, write, clock_s = [], Reporter.write, Heartbeat.clock_s

    def hear(*arguments):
        heard.append(write(*arguments))
        (tmp_path / f"heard-{len(heard)}").touch()

    monkeypatch.setattr(Reporter, "write", hear)
    monkeypatch.setattr(Heartbeat, "clock_s", lambda self: clock_s(self) + 40 * len(heard))
    source = f"""
        for n in 1 2 3 4; do
            echo reporter:status:$n >&2
            until [ -e {tmp_path}/heard-$n ]; do sleep 0.01; done
        done
        cat
    """
    with Engine(workers=0):
        flags = f"{shell_script_flags(source)} -D mapred.task.timeout=60000 {ONCE}"
        assert streaming_parts(flags) == [b"a\t\n"]
    assert len(heard) >= 4


@embedded_only
@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("-mapper no-such-program", 1, "neither in the task's folder nor on PATH"),
        ("-mapper crlf.py -file crlf.py", 1, "Unix line endings"),
        ("-mapper ./crlf.py", 1, "not executable"),
        ("-mapper cat -files missing.py", 2, "'missing.py'"),
        ("-mapper cat -conf missing.xml", 2, "'missing.xml'"),
        ("-mapper cat -conf in", 3, "not valid XML"),
        ("-mapper com.example.WordMapper", 3, "'com.example.WordMapper' is a Java class"),
        ("-inputformat SequenceFileInputFormat", 3, "'SequenceFileInputFormat'"),
        ("-outputformat a.b.MultipleOutputs", 3, "'a.b.MultipleOutputs'"),
        ("-partitioner a.b.KeyFieldBasedPartitioner", 3, "'a.b.KeyFieldBasedPartitioner'"),
        ("-D mapred.output.key.comparator.class=a.Mine", 3, "'a.Mine'"),
        ("-D mapred.output.compress=true -D mapred.output.compression.codec=LzoCodec", 3, "Lzo"),
        ("-inputreader StreamXmlRecord,begin=a,end=b", 3, "'StreamXmlRecord'"),
        ("-io typedbytes", 3, "typedbytes"),
        ("-mapper wc -l", 3, "no flag '-l'"),
        ("-mapper python m.py", 3, "'m.py' follows no flag"),
        ("-mapper", 3, "needs a value"),
        ("-mapper ''", 3, "is empty"),
        ("-mapper cat -mapper tac", 3, "twice"),
        ("-numReduceTasks many", 3, "'many'"),
        ("-numReduceTasks 1000000", 3, "100,000"),
        ("-D stream.map.output.field.separator= -mapper cat", 3, "is empty"),
        ("-D nothing", 3, "NAME=VALUE"),
        ("-files in#a,crlf.py#a", 3, "both be shipped"),
        ("-files in#../a", 3, "plain name"),
        ("-fs hdfs://elsewhere", 3, "-fs"),
        ("--workers x", 3, "--workers"),
        ("-output .", 4, "already exists"),
        ("-input missing", 5, "'missing' does not exist"),
        ("-input 'x{1,2}*'", 5, "no files match"),
    ],
)
def test_the_status_is_hadoops_and_the_cause_is_named(flags, status, cause):
    Path("crlf.py").write_bytes(b"#!/bin/sh\r\ncat\r\n")
    result = run_streaming(flags)
    assert (result.exit_code, cause in result.stderr) == (status, True), result.stderr
    assert not Path("out").exists()


@embedded_only
def test_a_whole_hadoop_command_line_in_little_memory(tmp_path):
    Path("in").write_text("".join(f"{n % 150_000:040}\n" for n in range(300_000)))
    write_file("m.sh", "printf 'logged \\033[2J\\nreporter:status:going\\n' >&2; cat")
    flags = "-files m.sh -input in -output out -mapper m.sh -combiner uniq -reducer uniq"
    start = "-m", "unskew", "streaming", "hadoop", "jar", "/opt/hadoop-streaming-3.4.jar"
    result = run_python(tmp_path, *start, *flags.split(), "--workers", 1, "--memory", "16MB")
    assert result.returncode == 0, result.stderr
    assert part_contents() == ["".join(f"{n:040}\t\n" for n in range(150_000)).encode()]
    assert "logged \\x1b[2J\n" in result.stderr and "_m_000000: going\n" in result.stderr
    assert stored_report()["steps"][0]["runs"] > 2
    assert names_in(tmp_path / "tmp") == []


@embedded_only
def test_ctrl_c_ends_the_commands_and_gives_six(tmp_path):
    write_file("m.sh", f"echo $$ >{tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; exec sleep 60")
    flags = ["-input", "in", "-output", "out", "-file", "m.sh", "-mapper", "m.sh"]
    with python_process(tmp_path, "-m", "unskew", "streaming", *flags) as process:
        wait_until(Path("pid").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 6
    wait_until(lambda: not is_running(int(Path("pid").read_text())))
    assert not Path("out").exists()
