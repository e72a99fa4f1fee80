# Two realms in one KDC on $PORT. Brokers are in KAFKA.TEST, which trusts the people of STAFF.TEST.
realms() {
    for realm in KAFKA.TEST STAFF.TEST; do
        printf ' %s = {\n  kdc = 127.0.0.1:%s\n  database_name = %s\n  key_stash_file = %s.stash\n  max_renewable_life = 1h\n }\n' \
            $realm "$PORT" "$PWD/$realm" "$PWD/$realm"
    done
}
cat >krb5.conf <<END
[libdefaults]
 default_realm = KAFKA.TEST
 dns_lookup_kdc = false
 dns_lookup_realm = false
 dns_uri_lookup = false
 dns_canonicalize_hostname = false
 rdns = false
[kdcdefaults]
 kdc_listen = 127.0.0.1:$PORT
 kdc_tcp_listen = 127.0.0.1:$PORT
[logging]
 kdc = FILE:$PWD/kdc.log
[domain_realm]
 localhost = KAFKA.TEST
[realms]
$(realms)
END

for realm in KAFKA.TEST STAFF.TEST; do
    kdb5_util -r $realm create -s -P master
    echo 'addprinc -pw trust krbtgt/KAFKA.TEST@STAFF.TEST' | kadmin.local -r $realm -p admin
done
kadmin.local -r KAFKA.TEST -p admin <<END
addprinc -randkey queue/localhost
ktadd -k broker.keytab queue/localhost
addprinc -randkey +requires_preauth alice
ktadd -k outdated.keytab alice
ktadd -k alice.keytab alice
addprinc -randkey plain/host
ktadd -k plain.keytab -e aes128-cts-hmac-sha1-96:normal plain/host
addprinc -randkey +requires_preauth -maxlife 4s brief
ktadd -k brief.keytab brief
addprinc -randkey +requires_preauth -maxlife 20s cached
ktadd -k cached.keytab cached
END
kadmin.local -r STAFF.TEST -p admin <<END
addprinc -randkey +requires_preauth bob
ktadd -k bob.keytab bob
END
