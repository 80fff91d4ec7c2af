# Each folder's local.am adds its own sources and tests.
core_sources =
check_PROGRAMS =
sbin_PROGRAMS =
noinst_PROGRAMS =
EXTRA_PROGRAMS =
EXTRA_DIST = CHANGELOG.md README.md .clang-format .clang-tidy .shellcheckrc agent/config/nvpath.conf contrib docs \
	tests/background.sh tests/coverage tests/run tests/heap_host.h tests/latencies.h tests/tally.sh \
	tests/unit/remove_tree.h
TESTS =

AM_CPPFLAGS = -I$(srcdir) -D_GNU_SOURCE -DSYSCONFDIR='"$(sysconfdir)"' $(DEPS_CFLAGS) \
	-DSOURCE_DIR='"$(abs_srcdir)"'
product_cflags = -std=c11 -pthread -Wall -Wextra -Wconversion $(WERROR_CFLAGS)
product_libs = libnvpath.a $(DEPS_LIBS) -lm

# The defaults are for test programs, which run under the sanitizers.
AM_CFLAGS = $(product_cflags) $(CMOCKA_CFLAGS) -fsanitize=address,undefined -fno-sanitize-recover=all
LDADD = libchecked.a $(DEPS_LIBS) $(CMOCKA_LIBS) -lm

noinst_LIBRARIES = libnvpath.a
libnvpath_a_SOURCES = $(core_sources)
libnvpath_a_CFLAGS = $(product_cflags)

check_LIBRARIES = libchecked.a
libchecked_a_SOURCES = $(core_sources)

if !HAVE_CMOCKA
$(libchecked_a_OBJECTS): need-cmocka
endif

.PHONY: need-cmocka
need-cmocka:
	@echo "The tests need cmocka (Debian package: libcmocka-dev). Install it and run configure again." >&2
	@exit 1

# The operator's configuration is never replaced, and is removed only while it is still ours.
shipped_config = $(srcdir)/agent/config/nvpath.conf
installed_config = $(DESTDIR)$(sysconfdir)/nvpath/nvpath.conf

install-data-local:
	$(MKDIR_P) "$(installed_config).d"
	test -e "$(installed_config)" || test -L "$(installed_config)" || \
		$(INSTALL_DATA) "$(shipped_config)" "$(installed_config)"

uninstall-local:
	if cmp -s "$(shipped_config)" "$(installed_config)"; then rm "$(installed_config)"; fi

include policy/local.am
include fabric/base/local.am
include fabric/label/local.am
include fabric/multipath/local.am
include fabric/nvme/local.am
include fabric/rdma/local.am
include fabric/tcp/local.am
include agent/base/local.am
include agent/block/local.am
include agent/config/local.am
include agent/ctl/local.am
include agent/ctl/doctor/local.am
include agent/ctl/import/local.am
include agent/daemon/local.am
include agent/daemon/manager/local.am
include agent/mirror/local.am
include agent/monitor/latency/local.am
include agent/monitor/metrics/local.am
include agent/monitor/nic/local.am
include agent/runtime/local.am
include agent/state/local.am
include agent/ublk/local.am
include agent/udev/local.am
include units/local.am
include contrib/ocf/local.am
include docs/local.am
include tests/sim/local.am
include tests/threads/local.am
include tests/fuzz/local.am
include tests/guest/local.am
include tests/bench/local.am
include tests/bench/engine/local.am
