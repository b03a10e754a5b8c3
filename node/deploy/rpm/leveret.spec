# For node/deploy/build-packages, which lays the files out under the folder `staged`.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: leveret
Version: %{leveret_version}
Release: 1
Summary: Message broker for RabbitMQ's clients
License: MIT OR Apache-2.0
Packager: %{leveret_packager}
Requires(pre): /usr/sbin/useradd, /usr/sbin/groupadd
Recommends: ca-certificates
Provides: user(leveret), group(leveret)

%description
Leveret serves AMQP 0-9-1 clients, tools and dashboards made for RabbitMQ. It
replicates with Raft, and confirms a message only once it is on disk. It needs
Linux 5.15 or later, with io_uring allowed.

%package rabbitmq-tools
Summary: rabbitmqctl and its kin, as links to Leveret
BuildArch: noarch
Requires: leveret = %{version}-%{release}
Conflicts: rabbitmq-server

%description rabbitmq-tools
With these, scripts that call rabbitmqctl, rabbitmq-diagnostics,
rabbitmq-plugins, rabbitmq-queues, rabbitmq-streams or rabbitmq-upgrade manage
a Leveret node.

%install
cp -a "%{staged}/leveret/." "%{staged}/leveret-rabbitmq-tools/." "%{buildroot}"
mkdir -p "%{buildroot}/var/lib/leveret"

# The user must exist before the files that it owns, and so before its sysusers.d file.
%pre
getent group leveret >/dev/null || groupadd --system leveret
getent passwd leveret >/dev/null || useradd --system --gid leveret --home-dir /var/lib/leveret --no-create-home \
    --shell /sbin/nologin --comment "Leveret message broker" leveret

%post
# Starts nothing: a first start founds a cluster, and a cluster is upgraded one node at a time.
if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then systemctl disable --now leveret.service || true; fi

%postun
if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi

%files
%dir %attr(0750, root, leveret) /etc/leveret
%dir /etc/leveret/conf.d
%config(noreplace) /etc/leveret/leveret.conf
/usr/bin/leveret
/usr/lib/systemd/system/leveret.service
/usr/lib/sysusers.d/leveret.conf
/usr/share/bash-completion/completions/leveret
/usr/share/fish/vendor_completions.d/leveret.fish
/usr/share/zsh/site-functions/_leveret
/usr/share/leveret
%doc /usr/share/doc/leveret
%doc /usr/share/man/man1/leveret*
# rpm removes a folder only if it is empty, so the data stays.
%dir %attr(0700, leveret, leveret) /var/lib/leveret

%files rabbitmq-tools
/usr/sbin/rabbitmq*
/usr/share/bash-completion/completions/rabbitmq*
/usr/share/fish/vendor_completions.d/rabbitmq*
/usr/share/zsh/site-functions/_rabbitmq*
%doc /usr/share/man/man1/rabbitmq*
