AC_PREREQ([2.69])
AC_INIT([nvpath], [0.1.0])
AC_CONFIG_SRCDIR([fabric/multipath/remote.h])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_SUBST([ARFLAGS], [${ARFLAGS:-cr}])
AC_PROG_RANLIB
m4_ifndef([PKG_PROG_PKG_CONFIG], [m4_fatal([pkg-config is missing (Debian package: pkgconf)])])
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([pkg-config is missing (Debian package: pkgconf)])])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WERROR_CFLAGS=-Werror])
AC_SUBST([WERROR_CFLAGS])

# Look for everything before giving up, so that one run names all that is missing.
AC_DEFUN([NVPATH_MISSING], [AS_VAR_APPEND([missing_list], ["
  $1 (Debian package: $2)"])
AS_VAR_APPEND([missing_packages], [" $2"])])

# NVPATH_LIBRARY(MODULE, DEBIAN-PACKAGE)
AC_DEFUN([NVPATH_LIBRARY], [AC_MSG_CHECKING([for $1])
AS_VAR_APPEND([modules], [" $1"])
PKG_CHECK_EXISTS([$1], [AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])
NVPATH_MISSING([$1], [$2])])])

modules= missing_list= missing_packages=
NVPATH_LIBRARY([libibverbs], [libibverbs-dev])
NVPATH_LIBRARY([librdmacm], [librdmacm-dev])
NVPATH_LIBRARY([liburing >= 2.3], [liburing-dev])
NVPATH_LIBRARY([libevent_core], [libevent-dev])
NVPATH_LIBRARY([libevent_extra], [libevent-dev])
NVPATH_LIBRARY([libudev], [libudev-dev])
NVPATH_LIBRARY([libmnl], [libmnl-dev])
NVPATH_LIBRARY([libsystemd], [libsystemd-dev])
NVPATH_LIBRARY([json-c], [libjson-c-dev])
NVPATH_LIBRARY([blkid], [libblkid-dev])
NVPATH_LIBRARY([smartcols], [libsmartcols-dev])
NVPATH_LIBRARY([ncursesw], [libncurses-dev])
NVPATH_LIBRARY([libisal], [libisal-dev])
NVPATH_LIBRARY([libcrypto >= 3.0], [libssl-dev])
NVPATH_LIBRARY([libssl >= 3.0], [libssl-dev])
NVPATH_LIBRARY([uuid], [uuid-dev])
NVPATH_LIBRARY([libnvme < 2], [libnvme-dev])
AC_SEARCH_LIBS([u8_strmbtouc], [unistring], [], [NVPATH_MISSING([libunistring], [libunistring-dev])])
AC_CHECK_HEADER([linux/ublk_cmd.h], [],
    [NVPATH_MISSING([linux/ublk_cmd.h, from Linux 6.1 or later], [linux-libc-dev])])
AS_IF([test -n "$missing_list"], [AC_MSG_ERROR([nvpath needs these, which are missing or too old:
$missing_list

On Debian: apt-get install$missing_packages])])
PKG_CHECK_MODULES([DEPS], [$modules])

# udev wants a full path, and the Red Hat family keeps partx in sbin.
AC_ARG_VAR([PARTX], [where partx is on the hosts that will run nvpath])
AC_PATH_PROG([PARTX], [partx], [/usr/bin/partx], [/usr/bin:/usr/sbin])

PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no
AC_MSG_WARN([cmocka is missing (Debian package: libcmocka-dev); only "make check" needs it])])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

# A system-wide installation reads /etc/nvpath. Any other prefix keeps everything beneath itself.
AS_IF([test "$sysconfdir" = '${prefix}/etc'],
    [AS_CASE([$prefix], [NONE | /usr | /usr/local], [sysconfdir=/etc])])

AS_CASE([$prefix], [NONE | /usr/local], [initramfs_prefix=/usr], [initramfs_prefix='${prefix}'])
AC_SUBST([initramfs_prefix])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
