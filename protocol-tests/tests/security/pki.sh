# Two roots. Brokers and the intermediate that issues the client's certificate hang off `ca`.
EC='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
for root in ca stranger; do
    openssl req -x509 $EC -subj "/CN=$root" -days 2 -keyout $root.key -out $root.pem
done

# issue NAME ISSUER DAYS EXTENSION KEY_OPTIONS
issue() {
    openssl req $5 -subj "/CN=$1" -addext "$4" -keyout "$1.key" -out "$1.csr"
    openssl x509 -req -in "$1.csr" -CA "$2.pem" -CAkey "$2.key" -days "$3" -copy_extensions copy -out "$1.pem"
    cat "$1.key" "$1.pem" >"$1.both"
}
issue expired ca 0 subjectAltName=DNS:localhost "$EC"
issue localhost ca 2 subjectAltName=DNS:localhost "$EC"
issue broker1 ca 2 subjectAltName=DNS:broker1.test "$EC"
issue broker2 ca 2 subjectAltName=DNS:broker2.test "$EC"
issue intermediate ca 2 basicConstraints=critical,CA:TRUE "$EC"
issue client intermediate 2 extendedKeyUsage=clientAuth '-newkey rsa:2048 -nodes'
cat client.pem intermediate.pem >client.chain
