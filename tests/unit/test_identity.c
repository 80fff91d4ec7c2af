#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "fabric/nvme/identity.h"

static void every_shared_identifier_must_agree(void **state)
{
    struct namespace_id both = {.uuid = {1}, .nguid = {2}};
    struct namespace_id uuid_only = {.uuid = {1}};
    struct namespace_id eui_only = {.eui64 = {3}};
    struct namespace_id clone = {.uuid = {1}, .nguid = {2, [15] = 1}};
    struct namespace_id empty = {0};

    (void)state;
    assert_true(namespace_id_matches(&both, &uuid_only));
    assert_false(namespace_id_matches(&both, &clone));
    assert_false(namespace_id_matches(&both, &eui_only));
    assert_false(namespace_id_matches(&empty, &empty));
    assert_true(namespace_id_is_empty(&empty));
    assert_false(namespace_id_is_empty(&eui_only));
}

static void the_strongest_identifier_names_the_disk(void **state)
{
    struct namespace_id id = {.eui64 = {0xab, [7] = 1}};
    char text[NAMESPACE_ID_TEXT_SIZE];

    (void)state;
    namespace_id_format(&id, text);
    assert_string_equal(text, "eui.ab00000000000001");
    id.nguid[15] = 0xcd;
    namespace_id_format(&id, text);
    assert_string_equal(text, "nguid.000000000000000000000000000000cd");
    id.uuid[0] = 0xef;
    namespace_id_format(&id, text);
    assert_string_equal(text, "uuid.ef000000-0000-0000-0000-000000000000");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_shared_identifier_must_agree),
        cmocka_unit_test(the_strongest_identifier_names_the_disk),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
