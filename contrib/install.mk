# Installing and packaging; part of the Makefile.

PREFIX ?= /usr/local
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX:/=)),/etc,$(PREFIX)/etc)
UNITDIR ?= $(PREFIX)/lib/systemd/system
VERSION = $(shell sed -n 's/.*WAYBILL_VERSION "\(.*\)"/\1/p' daemon/commands.h)

CONFIG_DIR = $(DESTDIR)$(SYSCONFDIR)/waybill
UNIT = $(DESTDIR)$(UNITDIR)/waybill.service
# Each is source:place under PREFIX.
DATA_FILES = etc/waybill.sysusers:lib/sysusers.d/waybill.conf etc/waybill.catalog:lib/systemd/catalog/waybill.catalog \
    docs/man/waybill.1:share/man/man1/waybill.1 docs/man/waybill.conf.5:share/man/man5/waybill.conf.5 \
    contrib/waybill.bash:share/bash-completion/completions/waybill README.md:share/doc/waybill/README.md \
    $(foreach file,$(wildcard docs/*.md contrib/monitoring/*),$(file):share/doc/waybill/$(file))
# Only an installation for this very system gets a user, and tells systemd.
LIVE = $(if $(DESTDIR)$(filter-out /etc,$(SYSCONFDIR)),false,[ "$$(id -u)" = 0 ] && [ -d /run/systemd/system ])

.PHONY: install uninstall deb

install: all
	install -D -m 755 $(BUILD)/waybill "$(DESTDIR)$(PREFIX)/bin/waybill"
	@set -e; for pair in $(DATA_FILES); do install -D -m 644 "$${pair%%:*}" "$(DESTDIR)$(PREFIX)/$${pair#*:}"; done
	sed 's|/usr/bin/waybill|$(PREFIX)/bin/waybill|; s|/etc/waybill|$(SYSCONFDIR)/waybill|' etc/waybill.service \
	    | install -D -m 644 /dev/stdin "$(UNIT)"
	[ -e "$(CONFIG_DIR)/waybill.conf" ] || install -D -m 640 etc/waybill.conf "$(CONFIG_DIR)/waybill.conf"
	[ -e "$(CONFIG_DIR)/credentials" ] || install -d -m 750 "$(CONFIG_DIR)/credentials"
	@set -e; if $(LIVE); then systemd-sysusers waybill.conf; chgrp waybill "$(CONFIG_DIR)/waybill.conf" "$(CONFIG_DIR)/credentials"; \
	    journalctl --update-catalog; systemctl daemon-reload; fi

uninstall:
	@set -e; if $(LIVE) && [ -e "$(UNIT)" ]; then systemctl disable --now waybill.service; fi
	rm -f "$(DESTDIR)$(PREFIX)/bin/waybill" "$(UNIT)"
	@for pair in $(DATA_FILES); do rm -f "$(DESTDIR)$(PREFIX)/$${pair#*:}"; done
	@docs="$(DESTDIR)$(PREFIX)/share/doc/waybill"; [ ! -d "$$docs" ] || find "$$docs" -type d -empty -delete
	@set -e; if $(LIVE); then systemctl daemon-reload; fi

# Debian's tools want a debian/ folder at the top of the source, so they get a copy.
DEB_DIR ?= build
deb:
	@contrib/deps.sh build deb
	rm -rf $(DEB_DIR)/deb && mkdir -p $(DEB_DIR)/deb/waybill
	cp -R Makefile README.md contrib daemon docs etc lib sql contrib/debian $(DEB_DIR)/deb/waybill
	cd $(DEB_DIR)/deb/waybill && env -u MAKEFLAGS -u MAKELEVEL -u BUILD -u SANITIZE dpkg-buildpackage --build=binary --no-sign
	mv $(DEB_DIR)/deb/waybill_$(VERSION)_*.deb $(DEB_DIR)
	rm -rf $(DEB_DIR)/deb
