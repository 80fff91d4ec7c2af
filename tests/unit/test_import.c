/* nvme-cli's files and scripts, converted and then loaded as the daemon would. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/config/config.h"
#include "agent/ctl/import/import.h"

#define SECRET "DHHC-1:00:hidden:"
#define CONNECT "nvme connect -t tcp -a 192.0.2.1 -n nqn.x:a"
#define PATH(n) "path = transport=tcp traddr=192.0.2." #n " trsvcid=4420\n"
#define LEFT_OUT "this connection is left out: "

static char output[1 << 20];
static char notes[1 << 20];
static struct cause cause;

static int memory_file(const char *text, char name[64])
{
    int fd = memfd_create("input", MFD_CLOEXEC);

    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    snprintf(name, 64, "/proc/self/fd/%d", fd);
    return fd;
}

static void assert_loads(void)
{
    struct config *config = NULL;
    char name[64];
    int fd = memory_file(output, name);
    int error = config_load(name, &config, &cause);

    /* With TLS it must stop at the missing key, which is the last check of a volume. */
    if (strstr(output, "\ntls-key-file"))
        assert_true(error < 0 && strstr(cause.text, "tls-key-file: cannot open"));
    else if (error < 0)
        fail_msg("%s in:\n%s", cause.text, output);
    config_free(config);
    close(fd);
}

/* Whatever the input, a result loads and shows no secret. */
static int convert(const char *text, const char *nqn, const char *volume)
{
    json_object *request = json_tokener_parse("{'files': []}");
    char name[64];
    int fd = memory_file(text, name);

    json_object_array_add(get_member(request, "files"), json_object_new_string(name));
    field_add_text(request, "nqn", nqn);
    field_add_text(request, "name", volume);

    json_object *answer = import_convert(request);
    int error = cause_set(&cause, get_flag(answer, "ok") ? 0 : -1, "%s", get_text(answer, "error"));

    assert_true(text_copy(output, sizeof(output), get_text(answer, "configuration")));
    notes[0] = '\0';
    for (size_t i = 0; i < get_count(answer, "notes"); i++)
        text_append(notes, sizeof(notes), "%s\n",
                    json_object_get_string(get_item(answer, "notes", i)));
    json_object_put(answer);
    json_object_put(request);
    close(fd);
    if (error == 0)
        assert_loads();
    assert_false(text_has_secret(output) || text_has_secret(notes) || text_has_secret(cause.text));
    return error;
}

static void assert_contains(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("\"%s\" is not in:\n%s", part, text);
}

static void assert_converts(const char *text, const char *part)
{
    if (convert(text, NULL, NULL) < 0)
        fail_msg("%s\n%s\n%s", text, cause.text, notes);
    assert_contains(output, part);
    assert_null(strstr(output, "hidden"));
}

static void one_connection_however_it_is_written(void **state)
{
    static const char *const scripts[] = {
        "\xef\xbb\xbf#!/bin/sh\r\n# it's caf\xc3\xa9\r\nsudo -E nvme connect \\\r\n\t-t tcp \\ \r\n"
        " -a \"192.0.2.1\" -n 'nqn.x:a' # -s 1\r\n",
        "modprobe nvme-tcp && /usr/sbin/nvme connect --transport tcp --traddr=192.0.2.1 --nqn "
        "nqn.x:a"
        " >/dev/null 2>&1 || exit 1",
        "[Service]\nEnvironment=\"T=-t tcp\" N=nqn.x:a\nExecStart=/usr/sbin/nvme connect $T -a "
        "192.0.2.1 -n ${N}",
        "# ours\r\n[Subsystem] # a\r\ncontroller = transport=tcp; traddr=192.0.2.1;\r\nnqn=nqn.x:a "
        " # b",
        "[{\"subsystems\": [{\"nqn\": \"nqn.x:a \", \"ports\": [{\"transport\": \"tcp\", "
        "\"traddr\": \" 192.0.2.1 \", \"host_traddr\": \" \"}]}]}]",
        "$ nvme connect -ttcp -a192.0.2.1 -nqn=nqn.x:a --host-iface=none -v",
        "[Service]\nExecStart=-/usr/sbin/nvme connect --trans=tcp -a 192.0.2.1 -n nqn.x:a",
        "NET=192.0.2; export N=\"nqn.x:a\"\nO=\"-t tcp -n $N\"\n\"$NVME\" connect $O -a ${NET}.1",
        "O=(-t tcp # x\n -n nqn.x:a)\nif true; then\n A=192.0.2.1\n nvme connect \"${O[@]}\" -a "
        "$A\nfi",
        "echo nvme connect -t tcp -a 192.0.2.9 -n z\ncat <<-EOF\n\tit's\n\tEOF\n" CONNECT
        "\n" CONNECT,
        "nvme\xc2\xa0"
        "connect -t tcp -a 192.0.2.1 -n \xe2\x80\x9cnqn.x:a\xe2\x80\x9d",
        "// ours\n[{\"subsystems\": [{\"ports\": [{\"transport\": \"tcp\", \"traddr\": "
        "\"192.0.2.1\",\n"
        "\"trsvcid\": 4420, \"host_traddr\": \"none\", \"tls\": false}], \"nqn\": \"nqn.x:a\"}]}]",
    };
    char expected[1024];

    (void)state;
    assert_converts(CONNECT, "[volume a]\nnqn = nqn.x:a\n");
    assert_contains(output, PATH(1));
    text_copy(expected, sizeof(expected), output);
    for (size_t i = 0; i < ARRAY_SIZE(scripts); i++) {
        assert_converts(scripts[i], "");
        assert_string_equal(output, expected);
    }
}

static void settings_are_carried_over(void **state)
{
    (void)state;
    assert_converts(CONNECT " -s 4421 -w 192.0.2.5 -gG -T 192 -k 5 -l -1 -Q 128 -q nqn.h",
                    "trsvcid=4421 host-traddr=192.0.2.5 dscp=48 hdr-digest=yes data-digest=yes\n"
                    "keep-alive-tmo = 5s\nno-path-timeout = forever\nqueue-depth = 128\n");
    assert_contains(output, "[agent]\nhostnqn = nqn.h\n");
    assert_string_equal(notes, "");
    assert_converts(CONNECT " -l 600 --fast_io_fail_tmo 5", "no-path-timeout = 5s\n");
    assert_contains(notes, "ctrl-loss-tmo is not carried over");
}

static void loops_are_followed(void **state)
{
    (void)state;
    assert_converts("N=(1 2)\nfor s in x:a y:a; do\n for n in \"${N[@]}\" 3\n do\n"
                    "  nvme connect -t tcp -a 192.0.2.$n -n nqn.$s\n done\ndone",
                    PATH(1) PATH(2) PATH(3) "\n[volume a-2]\nnqn = nqn.y:a\n");
    assert_string_equal(notes, "");
}

static void what_is_not_carried_over_is_named(void **state)
{
    static const char *const cases[][2] = {
        {CONNECT " -i 8", ":2: nr-io-queues is not carried over"},
        {CONNECT " --frobnicate 3", "--frobnicate is not carried over"},
        {CONNECT " -k 0", "keep-alive-tmo is not carried over: 0"},
        {CONNECT " -k 5\n" CONNECT " -k 6", ":3: keep-alive-tmo is not carried over: a volume has"},
        {CONNECT " -q a\n" CONNECT " -q b", "nvpathd has one hostnqn"},
        {CONNECT " -q a", ":1: the default host NQN is not carried over"},
        {CONNECT " -q $(cat /etc/nvme/hostnqn)",
         "hostnqn is not carried over: it depends on $(...)"},
        {CONNECT " -S " SECRET, "dhchap-secret is not carried over"},
        {CONNECT " -C=hidden", "dhchap-ctrl-secret is not carried over"},
        {CONNECT " --new-key=hidden", "--new-key is not carried over"},
        {CONNECT " -q " SECRET, "cannot be a secret"},
        {CONNECT " " SECRET, LEFT_OUT "a word is neither"},
        {CONNECT " -g", LEFT_OUT "it repeats tcp:192.0.2.1:4420"},
        {CONNECT " -t rdma -g", "hdr-digest is not carried over"},
        {CONNECT " -a 192.0.2.9 --concat", LEFT_OUT "it uses TLS with a key from"},
        {CONNECT " -t rdma --tls", LEFT_OUT "it asks for TLS"},
        {CONNECT " -t fc", LEFT_OUT "transport: \"fc\" is not supported"},
        {CONNECT " --trsvid 9", "did you mean --trsvcid?"},
        {CONNECT " -a", LEFT_OUT "traddr has no value"},
        {CONNECT " -a $IP", LEFT_OUT "its traddr depends on $IP"},
        {CONNECT " -a 192.0.2.9 $MORE", LEFT_OUT "its flags depend on $MORE"},
        {CONNECT " -n nqn.{1..4}", "depends on {...}"},
        {CONNECT " -s ${PORT:-4420}", "$PORT cannot be expanded, so its default"},
        {"f() { " CONNECT " -a \"$1\"; }", "depends on $1"},
        {"A=192.0.2.9; if x; then A=192.0.2.8; fi; " CONNECT " -a $A", "depends on $A"},
        {"A=192.0.2.9; x && A=192.0.2.8; " CONNECT " -a $A", "depends on $A"},
        {"A=192.0.2.9; . ./more; " CONNECT " -a $A", "depends on $A"},
        {"for A in $(cat x); do " CONNECT " -a $A; done", "depends on $A"},
        {"A=192.0.2.1; f() { " CONNECT " -a $A; }; A=x", "not carried into the function"},
        {"out=$(" CONNECT ")", "are not read"},
        {"sh -c '" CONNECT "'", "are not read"},
        {"ssh there " CONNECT " -a 192.0.2.9", "another host"},
        {"nvme connect-all", "import those"},
        {"nvme discover -t tcp -a 192.0.2.9", "connects no disk"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        char script[512] = "";

        text_append(script, sizeof(script), CONNECT "\n%s", cases[i][0]);
        assert_converts(script, PATH(1));
        assert_contains(notes, cases[i][1]);
        assert_contains(output, cases[i][1]);
        assert_null(strstr(output, "traddr=192.0.2.9"));
    }
}

static void discovery_needs_a_subsystem(void **state)
{
    static const char text[] =
        "# x\n--transport=tcp --traddr=192.0.2.1 -p\n\n-t rdma -a 192.0.2.2\n"
        "nvme connect-all -t tcp -a 192.0.2.3 -S -s 4420 -l 60";

    (void)state;
    assert_converts(text, "#discover = transport=tcp traddr=192.0.2.1 trsvcid=8009\n");
    assert_contains(notes, "import again with --nqn");
    assert_int_equal(convert(text, "nqn.x:a", "db"), 0);
    assert_contains(output, "\n[volume db]\nnqn = nqn.x:a\n");
    assert_contains(output, "\ndiscover = transport=rdma traddr=192.0.2.2 trsvcid=4420\n"
                            "discover = transport=tcp traddr=192.0.2.3 trsvcid=4420\n"
                            "no-path-timeout = 1min\n");
    assert_string_equal(notes, "");
}

static const char config_json[] =
    "{\"hosts\": [{\"hostnqn\": \"nqn.h\", \"hostid\": \"6c1f5a0e-8f0b-4f6e-9d53-2b7a1c9e4d10\",\n"
    " \"dhchap_key\": \"" SECRET "\", \"hostsymname\": \"h\", \"subsystems\": [\n"
    "  {\"nqn\": \"nqn.x:a\", \"ports\": [{\"transport\": \"tcp\", \"traddr\": \"192.0.2.1\",\n"
    "    \"hdr_digest\": true, \"keep_alive_tmo\": 5, \"reconnect_delay\": 2}]},\n"
    "  {\"nqn\": \"nqn.x:d\", \"ports\": [{\"transport\": \"tcp\", \"traddr\": \"192.0.2.2\",\n"
    "    \"discovery\": true}]}]}]}\n";

static void config_json_inherits_from_its_host(void **state)
{
    (void)state;
    assert_converts(config_json, "hostnqn = nqn.h\nhostid = 6c1f5a0e-");
    assert_contains(output, "trsvcid=4420 hdr-digest=yes\nkeep-alive-tmo = 5s\n");
    assert_contains(output, "\n#dhchap-secret-file = ");
    assert_contains(output, "\n#discover = transport=tcp traddr=192.0.2.2 trsvcid=8009\n");
    assert_contains(notes, "host 1: hostsymname is not carried over");
    assert_contains(notes, "host 1, subsystem 1, port 1: reconnect-delay is not carried over");
}

static void broken_input_is_refused(void **state)
{
    static const char *const cases[][2] = {
        {"", "found no connection"},
        {"[]", "found no connection"},
        {"[{\"hostnqn\":\n\"a\" \"b\"}]", ":2: this is not valid JSON"},
        {"[]\n[]", "text after the end"},
        {"{\"Devices\": []}", "expected an array of hosts"},
        {"{\"hosts\": [], \"ports\": [], \"subsystems\": []}", "is a target's file"},
        {"[Host]\n\n" SECRET, ":3: this is neither"},
        {"[{\"subsystems\": [3]}]", "subsystem 1: expected an object"},
        {CONNECT "\necho \"a\n", ":2: a quote"},
        {"N='1 2 3 4 5 6 7 8 9'; N=\"$N $N $N $N\"; for a in $N; do for b in $N; do for c in $N; "
         "do "
         "for d in $N; do for e in $N; do : .........................; done; done; done; done; "
         "done",
         "loops too much"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_true(convert(cases[i][0], NULL, NULL) < 0);
        assert_contains(cause.text, cases[i][1]);
        assert_string_equal(output, "");
    }
    assert_true(convert(CONNECT "\n" CONNECT "b", NULL, "one") < 0);
    assert_contains(cause.text, "--name is for one volume");
}

static void damaged_input_never_gives_a_bad_configuration(void **state)
{
    static const char script[] =
        "A=(1 2); for i in ${A[@]}; do " CONNECT " -a \"192.0.2.$i\" -f eth0"
        " -q nqn.h -k ${K:-5} <<E 2>&1\n`x` $(y)\nE\ndone";
    static const char damage[] = "\"'\\$#;=,(){}[]\n\033 -";
    const char *const samples[] = {script, config_json};
    size_t converted = 0;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(samples); i++) {
        for (size_t at = 0; samples[i][at]; at++) {
            char text[sizeof(config_json)];

            text_copy(text, sizeof(text), samples[i]);
            text[at] = damage[at % (sizeof(damage) - 1)];
            converted += convert(text, NULL, NULL) == 0;
            text[at] = '\0';
            convert(text, NULL, NULL);
        }
    }
    assert_true(converted > 50);
}

static void colour_codes_hide_no_connection(void **state)
{
    (void)state;
    assert_int_equal(convert("\x1b[01;31m\x1b[K" CONNECT "\x1b[m\x1b[K\n", NULL, NULL), 0);
    assert_contains(output, PATH(1));
    assert_string_equal(notes, "");
}

static void whole_numbers_may_have_a_point(void **state)
{
    (void)state;
    assert_int_equal(
        convert("[{\"subsystems\": [{\"nqn\": \"nqn.x:a\", \"ports\": [{"
                "\"transport\": \"tcp\", \"traddr\": \"192.0.2.1\", \"trsvcid\": 4420.0,"
                "\"ctrl_loss_tmo\": 1.2e3, \"queue_size\": 64.5}]}]}]",
                NULL, NULL),
        0);
    assert_contains(output, PATH(1));
    assert_contains(output, "no-path-timeout = 20min");
    assert_contains(notes, "\"64.5\" is not a whole number");
}

static void the_most_specific_section_of_fabrics_conf_wins(void **state)
{
    (void)state;
    assert_converts("[Subsystem]\nnqn = nqn.x:a\nkxchap-secret = " SECRET "\nkeep-alive-tmo =\n"
                    "controller = transport=tcp;traddr=192.0.2.1;trsvcid=4420\n"
                    "controller = transport=tcp;traddr=192.0.2.2;data-digest=true\n"
                    "[Subsystem]\nnqn = nqn.x:b\nconcat = true\n"
                    "controller = transport=tcp;traddr=192.0.2.3\n"
                    "[I/O Controller Defaults]\nctrl-loss-tmo = 900\nkeep-alive-tmo = 7\n"
                    "queue-size = 32\n"
                    "[Discovery Controller Defaults]\nctrl-loss-tmo = 60\n"
                    "[Host]\nhostnqn = nqn.x:host\nqueue-size = 64\nhostsymname = a\n"
                    "[Subsystem]\nnqn = nqn.x:c\n[Service]\nnqn = nqn.x:d",
                    PATH(1));
    assert_contains(output, "traddr=192.0.2.2 trsvcid=4420 data-digest");
    assert_contains(output, "no-path-timeout = 15min");
    assert_contains(output, "queue-depth = 64");
    assert_contains(output, "hostnqn = nqn.x:host");
    assert_null(strstr(output, "keep-alive-tmo"));
    assert_contains(notes, ":5: dhchap-secret is not carried over: secrets are never printed");
    assert_contains(notes, ":10: " LEFT_OUT "it uses TLS");
    assert_contains(notes, ":20: hostsymname is not carried over");
    assert_contains(notes, ":21: this is left out: it has no controller line");
    assert_contains(notes, ":23: this section is left out");
}

static void tls_is_carried_over_without_its_key(void **state)
{
    static const char *const inputs[] = {
        CONNECT " --tls",
        CONNECT " --tls_key NVMeTLSkey-1:01:hidden:",
        CONNECT " --tls-key $(cat key)",
        "[{\"subsystems\": [{\"nqn\": \"nqn.x:a\", \"ports\": [{\"transport\": \"tcp\", "
        "\"traddr\": \"192.0.2.1\", \"tls_key\": \"hidden\", \"tls_key_identity\": \"x\"}]}]}]",
        CONNECT " -t rdma -a 192.0.2.9\n" CONNECT " -a 192.0.2.2\n" CONNECT " --tls",
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(inputs); i++) {
        assert_converts(inputs[i], PATH(1));
        assert_contains(output, "\ntls-key-file = " SYSCONFDIR "/nvpath/a.psk\n");
        assert_null(strstr(output, "hidden"));
    }
    assert_contains(output, PATH(2));
    assert_null(strstr(output, "transport=rdma"));
    assert_contains(notes, ":1: plain text is not carried over");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_connection_however_it_is_written),
        cmocka_unit_test(settings_are_carried_over),
        cmocka_unit_test(loops_are_followed),
        cmocka_unit_test(what_is_not_carried_over_is_named),
        cmocka_unit_test(discovery_needs_a_subsystem),
        cmocka_unit_test(config_json_inherits_from_its_host),
        cmocka_unit_test(the_most_specific_section_of_fabrics_conf_wins),
        cmocka_unit_test(tls_is_carried_over_without_its_key),
        cmocka_unit_test(colour_codes_hide_no_connection),
        cmocka_unit_test(whole_numbers_may_have_a_point),
        cmocka_unit_test(broken_input_is_refused),
        cmocka_unit_test(damaged_input_never_gives_a_bad_configuration),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
