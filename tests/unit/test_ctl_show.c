/* What nvpathctl shows for the daemon's answers. */
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "agent/base/fields.h"
#include "agent/ctl/actions.h"
#include "agent/ctl/show.h"
#include "agent/ctl/top_view.h"
#include "policy/units.h"

#define VOLUME(members)                                                                            \
    "{'volumes':[{'name':'data','link':'/dev/nvpath/data','device':'/dev/ublkb0',"                 \
    "'size':4294967296,'ready':true," members "}]}"
#define CLASSES                                                                                    \
    "'classes':{'small_read':{'origin':'learned','baseline_ns':180000,'baseline_iops':9000,"       \
    "'limit_ns':234000,'p99_ns':1500000,'local_p99_ns':null}}"

static char output[16384];
static bool colour;

static void render(void (*show)(struct screen *, json_object *), const char *json)
{
    struct screen screen = {fmemopen(output, sizeof(output), "w"), 80, colour, false};
    json_object *answer = json_tokener_parse(json);

    assert_non_null(answer);
    show(&screen, answer);
    fclose(screen.out);
    json_object_put(answer);
    if (colour)
        return;
    for (const char *at = output; *at; at += strcspn(at, "\n") + 1)
        if (strcspn(at, "\n") > 80)
            fail_msg("too wide:\n%s", output);
    for (const char *at = output; *at; at++)
        assert_true(*at == '\n' || (*at >= ' ' && *at <= '~'));
}

static void assert_shown(const char *part)
{
    if (!strstr(output, part))
        fail_msg("\"%s\" is not in:\n%s", part, output);
}

static const char healthy[] =
    VOLUME("'serving':'remote','serving_reason':'healthy',"
           "'io':{'iops':1200,'bytes_per_second':4915200,'p99_us':1250},"
           "'mirror':{'complete':'both','in_sync':true,'local_present':true,'disk':'/dev/sdb'},"
           "'rollback':{'possible':true,'reason':'armed','class':'small_read','p99_ns':190000,"
           "'limit_ns':234000},"
           "'paths':[{'name':'rdma:192.0.2.6:4420@192.0.2.5','state':'live','ana':'optimized',"
           "'use':'in-use','reason':'in use','priority':1,'latency_us':85},"
           "{'name':'tcp:192.0.2.10:4420','state':'live','ana':'non-optimized','use':'drained',"
           "'reason':'drained by the operator','drained_seconds_left':7260,'priority':2}]");

static void a_healthy_volume(void **state)
{
    (void)state;
    render(show_status, healthy);
    assert_string_equal(
        output, "data: /dev/nvpath/data (/dev/ublkb0), 4 GiB\n"
                "  Serving    remote copy: healthy\n"
                "  Data       safe: both copies are complete\n"
                "  Mirror     /dev/sdb\n"
                "  Rollback   possible now; armed\n"
                "  Latency    remote p99 190 us for small reads; the limit is 234 us\n"
                "  Load       1200 IOPS, 4.7 MiB/s, p99 1.25 ms\n"
                "\n"
                "  PATH                           USE      ANA            PRIO  LATENCY  RTT\n"
                "  rdma:192.0.2.6:4420@192.0.2.5  in use   optimized         1    85 us    -\n"
                "  tcp:192.0.2.10:4420            drained  non-optimized     2        -    -\n"
                "      drained by the operator; restored in 2h 1min\n");
}

static void a_breach_shows_how_long_is_allowed(void **state)
{
    (void)state;
    render(show_status, VOLUME("'rollback':{'breach_ns':70400000000,'after_ns':180000000000}"));
    assert_shown("over the limit for 1min 10s of the 3min allowed");
    render(show_status, VOLUME("'rollback':{'breach_ns':100000000,'after_ns':400000000}"));
    assert_shown("over the limit for 100ms of the 400ms allowed");
}

static void a_first_copy_shows_progress(void **state)
{
    (void)state;
    render(show_status,
           VOLUME("'serving':'remote','serving_reason':'copying','fenced_bytes':8192,"
                  "'mirror':{'complete':'remote','copying':true,'initialising':true,"
                  "'progress':0.625,'dirty_bytes':1610612736,'seconds_left':90},"
                  "'rollback':{'possible':false,'reason':'the first copy is not done'}"));
    assert_shown("complete on the remote copy only");
    assert_shown("62% done, 1.5 GiB to copy, about 1min 30s left");
    assert_shown("not possible: the first copy is not done");
    assert_shown("Fenced     8 KiB");
    render(show_status, VOLUME("'mirror':{'copying':true,'initialising':true,'progress':4e12}"));
    assert_shown("100% done");
}

static void danger_is_never_called_safe(void **state)
{
    (void)state;
    render(show_status, VOLUME("'serving':'none','serving_reason':'no disk','mirror':{"
                               "'complete':'local','local_present':true,'local_failing':true}"));
    assert_shown("NOTHING: no disk");
    assert_shown("AT RISK");
    render(show_status, VOLUME("'mirror':{'complete':'both','changed':'local'}"));
    assert_shown("IN DOUBT");
    render(show_status, VOLUME("'mirror':{'complete':'both','last_verify':{'time':1,"
                               "'differing_bytes':4096,'repaired':false}}"));
    assert_shown("NOT repaired");
    assert_null(strstr(output, "safe"));
}

static void show_top(struct screen *screen, json_object *answer)
{
    struct trend trend = {0};
    enum tone tone;

    screen_text(screen, 0, TONE_PLAIN, "%s", top_summary(answer, &tone).text);
    trend_add(&trend, json_object_get(answer), SEC);
    top_show_volumes(screen, &trend);
    trend_done(&trend);
}

/* The healthy volume, with these members added to or replaced in one of its parts. */
static void render_changed(void (*show)(struct screen *, json_object *), const char *part,
                           const char *members)
{
    json_object *answer = json_tokener_parse(healthy);
    json_object *changes = json_tokener_parse(phrase("{%s}", members).text);

    json_object_object_del(get_item(answer, "volumes", 0), "paths"); /* one is drained */
    json_object_object_foreach (changes, name, value)
        json_object_object_add(get_member(get_item(answer, "volumes", 0), part), name,
                               json_object_get(value));
    render(show, json_object_to_json_string(answer));
    json_object_put(changes);
    json_object_put(answer);
}

static void trouble_is_never_called_healthy_or_safe(void **state)
{
    static const char *const troubles[][3] = {
        {"rollback", "'breach_ns':5000000000,'learning':{}", "over the limit for 5s"},
        {"rollback", "'over_limit':true", "latency is over the limit"},
        {"rollback", "'local_slow_ns':120000000", "/dev/sdb is slow: its I/O takes 120 ms"},
        {"io", "'stalled_requests':3,'stalled_ns':7000000000,'last_stall':{'cause':'fenced'}",
         "Stalled    3 requests wait for up to 7s: fenced"},
        {"io", "'stalls':2,'last_stall':{'age_ns':9000000000,'cause':'fenced'}",
         "Stalls     2 so far"},
        {"io", "'errors':4,'last_error':{'age_ns':299000000000,'cause':'no path'}",
         "failed: no path"},
        {"mirror", "'complete':'remote','in_sync':false,'dirty_bytes':8192", "8 KiB to copy"},
        {"mirror", "'doubt':{'reason':'in doubt: a crash','bytes_left':1048576}",
         "in doubt: a crash; 1 MiB left to compare"},
        {"mirror", "'doubt':{'reason':'in doubt: choose','differs':true,'differing_bytes':4096}",
         "in doubt: choose; 4 KiB found to differ"},
        {"mirror", "'conflict':true", "RESERVED by another host"},
        {"mirror", "'disk_problem':'it is gone'", "it is gone"},
    };

    (void)state;
    for (size_t i = 0; i < 2 * ARRAY_SIZE(troubles); i++) {
        const char *const *trouble = troubles[i / 2];

        render_changed(i % 2 ? show_top : show_status, trouble[0], trouble[1]);
        assert_shown(trouble[2]);
        if (strstr(output, "healthy") || strstr(output, "safe"))
            fail_msg("%s is played down:\n%s", trouble[1], output);
    }
    render(show_status, VOLUME("'serving_reason':'why','mirror':{'complete':'both',"
                               "'doubt':{'reason':'why','differs':true}}"));
    assert_shown("Data       IN DOUBT: the copies differ\n");
    render_changed(show_top, "io", "'errors':4,'last_error':{'age_ns':301000000000}");
    assert_shown("1 volume, healthy");
    assert_shown("Errors     4 so far");
}

#define SERVING(members) VOLUME("'serving':'remote','serving_reason':'healthy'," members)

static void the_owner_is_shown(void **state)
{
    static const struct {
        const char *answer;
        const char *shown;
        bool healthy;
    } cases[] = {
        {SERVING("'label':{'state':'owned','owner':'a','epoch':3},'reservation':{'state':'held'}"),
         "  Owner      this host, epoch 3\n  Journal    empty\n  Reserved   held by this host\n",
         true},
        {SERVING("'label':{'state':'owned','journal_bytes':8192,'journal_capacity':1048576,"
                 "'journal_writes':12,'journal_waits':2}"),
         "Journal    8 KiB of 1 MiB; 12 writes so far; 2 found it full\n", true},
        {SERVING("'label':null,'label_advice':'grow it','kernel_devices':[]"),
         "Label      grow it\n", true},
        {SERVING("'label':{'state':'lost','owner':'b','epoch':4,'reason':'detach it'}"),
         "Owner      LOST to host \"b\", epoch 4\n             detach it\n", false},
        {SERVING("'label':{'state':'damaged'}"), "the label is damaged", false},
        {SERVING("'reservation':{'state':'foreign','holder':'1-2'}"), "another host, 1-2", false},
        {SERVING("'kernel_devices':[{'device':'/dev/nvme0n1','held':true}]"),
         "has the namespace as /dev/nvme0n1; nvpathd holds it", false},
        {SERVING("'kernel_devices':[{'device':'/dev/nvme0n1','problem':'busy'}]"),
         "NOT hold it: busy", false},
        {SERVING("'label':{'state':'read-only'}"), "the namespace is read-only", true},
        {VOLUME("'label':{'state':'released','epoch':4}"), "none: released, epoch 4", false},
        {VOLUME("'label':{'state':'foreign','owner_hostid':'1-2'}"), "host \"1-2\"", false},
        {VOLUME("'label':{'state':'foreign','owner':'this host\\u001b[2J\\n','epoch':4}"),
         "Owner      host \"this host\\x1b[2J\\x0a\", epoch 4\n", false},
    };

    (void)state;
    for (size_t i = 0; i < 2 * ARRAY_SIZE(cases); i++) {
        render(i % 2 ? show_top : show_status, cases[i / 2].answer);
        assert_shown(cases[i / 2].shown);
        assert_int_equal(strstr(output, "healthy") != NULL, cases[i / 2].healthy);
    }
}

/* Later members replace earlier ones. */
#define TWO_NODES(mirror, copy)                                                                    \
    SERVING("'rollback':{'possible':true,'reason':'armed'},'mirror':{'copy':'node2',"              \
            "'disk':'copy:node2','complete':'both','in_sync':true,'local_present':true" mirror     \
            "},"                                                                                   \
            "'copies':[{'name':'node2','nqn':'nqn.b','nsid':1,'usable_paths':1,"                   \
            "'label':{'state':'owned','epoch':2},'paths':[{'name':'b','use':'in-use',"             \
            "'reason':'in use'}]" copy "}]")

static void tls_is_shown_and_so_is_a_copy_without_it(void **state)
{
    (void)state;
    render(show_status, SERVING("'paths':[{'name':'a','tls':true,'old_tls_key':true}],"
                                "'copies':[{'name':'node2','paths':[{'name':'b','tls':false}]}]"));
    assert_shown("TLS        on every path");
    assert_shown("previous TLS key");
    assert_shown("TLS        NOT on these paths");
}

static void a_copy_is_shown_under_its_name(void **state)
{
    (void)state;
    render(show_status, TWO_NODES("", ""));
    assert_string_equal(output, "data: /dev/nvpath/data (/dev/ublkb0), 4 GiB\n"
                                "  Serving    remote copy: healthy\n"
                                "  Data       safe: both copies are complete\n"
                                "  Mirror     copy node2\n"
                                "  Rollback   possible now; armed\n"
                                "  Load       no I/O finished in the last second\n"
                                "\n"
                                "  Copy node2: nqn.b, namespace 1\n"
                                "  Owner      this host, epoch 2\n"
                                "  Journal    empty\n"
                                "\n"
                                "  PATH  USE     ANA  PRIO  LATENCY  RTT\n"
                                "  b     in use  -       0        -    -\n");
    render(show_top, TWO_NODES("", ",'fenced_bytes':4096"));
    assert_shown("1 volume, healthy");
    assert_shown("4 KiB of node2, until");
    assert_shown("  b     in use");
    render(show_top, TWO_NODES("", ",'paths':[{'use':'slow'}]"));
    assert_shown("needs a look");
    render(show_report, "{'copy':'node2','latency':{'local':{'count':0}}}");
    assert_shown("  node2 ");
    assert_null(strcasestr(output, "local"));
    render(show_mirrors, "{'mirrors':[{'copy':'node2','complete':'node2'},"
                         "{'copy':'node2','complete':'remote'}]}");
    assert_shown("node2. Copy node2 has every acknowledged write; the remote is");
    assert_shown("remote. Copy node2 is stale");
    assert_null(strcasestr(output, "local"));
}

static void a_copys_trouble_is_the_volumes(void **state)
{
    static const char *const cases[][2] = {
        {TWO_NODES("", ",'paths':[{'use':'down'}]"), "copy node2 has a path that is down"},
        {TWO_NODES("", ",'usable_paths':0"), "copy node2 has no usable path"},
        {TWO_NODES("", ",'label':{'state':'foreign'}"), "copy node2 is another host's"},
        {TWO_NODES("", ",'label':{'state':'damaged'}"), "node2 has a label that cannot be read"},
        {TWO_NODES("", ",'reservation':{'state':'foreign'}"), "node2 is reserved by another host"},
        {TWO_NODES("", ",'kernel_devices':[{}]"), "node2 is attached by this host's kernel"},
        {TWO_NODES("", ",'problem':'too small\\u001b'"), "Problem    too small\\x1b"},
        {TWO_NODES(",'local_failing':true", ""), "Mirror     copy node2 is failing"},
        {TWO_NODES(",'complete':'node2','local_failing':true", ""),
         "AT RISK: only the node2 copy is complete"},
    };

    (void)state;
    for (size_t i = 0; i < 2 * ARRAY_SIZE(cases); i++) {
        render(i % 2 ? show_top : show_status, cases[i / 2][0]);
        assert_shown(cases[i / 2][1]);
        if (strstr(output, "healthy") || strstr(output, "safe") || strstr(output, "local") ||
            strstr(output, "disk"))
            fail_msg("played down, or taken for a disk:\n%s", output);
    }
}

static void growth_a_move_and_a_device_are_shown(void **state)
{
    static const char *const cases[][2] = {
        {SERVING("'can_grow_to':8589934592"), "room for 8 GiB; run nvpathctl grow data\n"},
        {SERVING("'size_at_next_attach':8589934592"), "8 GiB from the next attach"},
        {SERVING("'moved_to':'node2','copies':[]"), "Moved      to node2, which is now its only"},
        {TWO_NODES(",'moving':true,'copying':true,'dirty_bytes':8192", ""),
         "Moving     to node2: 8 KiB to copy"},
        {TWO_NODES(",'moving':true", ""), "to node2: handing over"},
        {TWO_NODES(",'moving':true,'in_sync':false,'reason':'no path'", ""), "waiting: no path"},
        {SERVING("'storage_device':'/dev/sdc','usable_paths':0"), "/dev/sdc, which is NOT open"},
        {SERVING("'storage_device':'/dev/sdc','usable_paths':1,'paths':[]"),
         "Disk       /dev/sdc, attached by the kernel"},
    };

    (void)state;
    for (size_t i = 0; i < 2 * ARRAY_SIZE(cases); i++) {
        render(i % 2 ? show_top : show_status, cases[i / 2][0]);
        assert_shown(cases[i / 2][1]);
    }
    assert_null(strstr(output, "PATH"));
}

static void a_rollback_has_its_time_and_cause(void **state)
{
    (void)state;
    render(show_status, VOLUME("'rolled_back':true,'rollback':{'reason':'already rolled back',"
                               "'last':{'time':129600,'reason':'Rolling back: slow'}}"));
    assert_shown("Rollback   at 1970-01-0");
    assert_shown(". Rolling back: slow\n");
}

static void long_and_hostile_text_stays_in_its_place(void **state)
{
    (void)state;
    render(show_status,
           VOLUME("'serving':'none','serving_reason':'a\\u001b[2J\\nb\\u009b\\u202e',"
                  "'paths':[{'name':'rdma:[2001:db8:aaaa:bbbb:cccc:dddd:eeee:6]:4420@"
                  "2001:db8:aaaa:bbbb:cccc:dddd:eeee:5\\u001b','state':'live',"
                  "'ana':'persistent-loss','use':'last-resort','priority':65535,"
                  "'reason':'the target refused this host; add its NQN to the allowed hosts of "
                  "the subsystem, or allow any host'},{'name':'b','use':'down'}]"));
    assert_shown("a\\x1b[2J\\x0ab\\xc2\\x9b\\xe2\\x80\\xae");
    assert_shown("last resort  persistent-loss  65535");
    assert_shown("allow any host\n  b ");
    render(show_discovery, "{'hostnqn':'nqn.me','entries':[{'nqn':'x\\u001b[2J','traddr':'a'},"
                           "{'nqn':'y','traddr':'b'},{'nqn':'x\\u001b[2J','traddr':'c'}]}");
    assert_shown("x\\x1b[2J\n");
    assert_true(strstr(output, " c ") < strstr(output, "\ny\n"));
}

static void json_is_valid_and_inert(void **state)
{
    json_object *text = json_object_new_string("\033\x7f\xc2\x9b\xff\xc3\xa9/");
    FILE *out = fmemopen(output, sizeof(output), "w");

    (void)state;
    print_json(out, text);
    fclose(out);
    json_object_put(text);
    assert_string_equal(output, "\"\\u001b\\u007f\\u009b\\ufffd\xc3\xa9/\"\n");
}

static void the_report_and_the_baseline(void **state)
{
    (void)state;
    render(show_report,
           "{'volume':'data','verdict':'no-go','covered_ns':90000000000000,'since':86400,"
           "'reasons':['the application saw I/O errors'],'io_errors':3,'latency':{'remote':{"
           "'count':7,'p50_ns':90000,'p95_ns':950000,'p99_ns':12300000,'p99_9_ns':2000000000,"
           "'drift_percent':40}},'decisions':[{'time':9,'decision':'refused','reason':'slow disk'}]"
           "," CLASSES "}");
    assert_shown("data: NO-GO, from 1d 1h watched since 1970-01-0");
    assert_shown("  - the application saw I/O errors\n");
    assert_shown("7  90 us  950 us  12.3 ms  2.00 s\n");
    assert_shown("+40%\n");
    assert_shown("I/O errors            3\n");
    assert_shown("refused\n      slow disk\n");

    render(show_baseline, "{'threshold':0.3,'learning':{'left_ns':120000000000}," CLASSES "}");
    assert_shown("180 us  234 us  1.50 ms      -  learned at 9000 IOPS\n");
    assert_shown("baseline + 30%");
    assert_shown("needs 2min more");
}

static void answers_of_another_shape(void **state)
{
    static const char odd[] = "{'volumes':[null,7,{'name':1,'paths':[[]],'mirror':'x',"
                              "'rollback':[]}],'reasons':[null],'classes':3,'entries':{}}";

    (void)state;
    render(show_status, odd);
    assert_null(strstr(output, "safe"));
    render(show_report, odd);
    assert_shown("NO-GO");
    render(show_baseline, odd);
    assert_shown("none yet");
    render(show_discovery, odd);
    assert_shown("no subsystem");
}

static void colour_only_on_a_terminal(void **state)
{
    FILE *terminal = fdopen(posix_openpt(O_RDWR | O_NOCTTY), "w");
    FILE *file = tmpfile();

    (void)state;
    assert_non_null(terminal);
    setenv("TERM", "xterm", 1);
    unsetenv("NO_COLOR");
    assert_true(screen_for(terminal).colour);
    assert_false(screen_for(file).colour);
    setenv("NO_COLOR", "1", 1);
    assert_false(screen_for(terminal).colour);
    fclose(terminal);
    fclose(file);

    colour = true;
    render(show_status, healthy);
    colour = false;
    assert_shown("\033[32msafe: both");
    assert_shown("\033[32min use");
}

static void assert_iops(struct trend *trend, uint64_t now, int pid, const char *paths,
                        const char *expected)
{
    struct screen screen = {fmemopen(output, sizeof(output), "w"), 80, false, false};
    char iops[32];

    trend_add(trend,
              json_tokener_parse(
                  phrase("{'pid':%d,'volumes':[{'name':'data','paths':[%s]}]}", pid, paths).text),
              now);
    top_show_volumes(&screen, trend);
    fclose(screen.out);
    assert_shown("watched");
    assert_int_equal(sscanf(strstr(output, "watched"), "watched in use %31s", iops), 1);
    assert_string_equal(iops, expected);
}

#define WATCHED(commands) "{'name':'watched','use':'in-use','commands':" #commands "}"
#define OTHER "{'name':'other','use':'in-use','commands':7}"

static void top_shows_each_paths_rate(void **state)
{
    struct trend trend = {0};

    (void)state;
    assert_iops(&trend, 10 * SEC, 1, WATCHED(1000), "-");
    assert_iops(&trend, 12 * SEC, 1, WATCHED(4000), "1500");
    /* Paths are matched by name, and the time is what really passed. */
    assert_iops(&trend, 12 * SEC + 100 * MSEC, 1, OTHER "," WATCHED(4025), "250");
    assert_iops(&trend, 13 * SEC, 1, WATCHED(4025), "0");
    /* A path made anew, another daemon, and a gap: the two counts say nothing about a rate. */
    assert_iops(&trend, 14 * SEC, 1, WATCHED(10), "-");
    assert_iops(&trend, 15 * SEC, 2, WATCHED(500), "-");
    trend_add(&trend, NULL, 16 * SEC);
    assert_iops(&trend, 17 * SEC, 2, WATCHED(900), "-");
    assert_iops(&trend, 18 * SEC, 2, WATCHED(1000), "100");
    trend_done(&trend);
}

static void a_copys_path_has_its_own_rate(void **state)
{
    struct trend trend = {0};
    json_object *volume, *copy;
    uint64_t rate = 0;

    (void)state;
    for (unsigned i = 1; i <= 2; i++)
        trend_add(&trend,
                  json_tokener_parse(
                      phrase("{'volumes':[{'name':'data','paths':[{'name':'a','commands':7}],"
                             "'copies':[{'name':'n','paths':[{'name':'a','commands':%u}]}]}]}",
                             100 * i)
                          .text),
                  i * SEC);
    volume = get_item(trend.status, "volumes", 0);
    copy = get_item(volume, "copies", 0);
    assert_true(trend_path_rate(&trend, volume, copy, get_item(copy, "paths", 0), &rate));
    assert_int_equal(rate, 100);
    trend_done(&trend);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_healthy_volume),
        cmocka_unit_test(a_breach_shows_how_long_is_allowed),
        cmocka_unit_test(a_first_copy_shows_progress),
        cmocka_unit_test(danger_is_never_called_safe),
        cmocka_unit_test(trouble_is_never_called_healthy_or_safe),
        cmocka_unit_test(the_owner_is_shown),
        cmocka_unit_test(a_copy_is_shown_under_its_name),
        cmocka_unit_test(tls_is_shown_and_so_is_a_copy_without_it),
        cmocka_unit_test(a_copys_trouble_is_the_volumes),
        cmocka_unit_test(growth_a_move_and_a_device_are_shown),
        cmocka_unit_test(a_copys_path_has_its_own_rate),
        cmocka_unit_test(a_rollback_has_its_time_and_cause),
        cmocka_unit_test(long_and_hostile_text_stays_in_its_place),
        cmocka_unit_test(json_is_valid_and_inert),
        cmocka_unit_test(the_report_and_the_baseline),
        cmocka_unit_test(answers_of_another_shape),
        cmocka_unit_test(colour_only_on_a_terminal),
        cmocka_unit_test(top_shows_each_paths_rate),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
