# The steps of the lvmcache case, as `sh lvmcache.sh STEP`.
set -e
export DM_DISABLE_UDEV=1
volume=/dev/mapper/lab-data

read_hits_and_misses() { dmsetup status lab-data | awk '{ print $8, $9 }'; }

case $1 in
create) # CACHE METADATA DATA: their sizes
    vgcreate -q lab "$BISECTPERF_DISK_FAST" "$BISECTPERF_DISK_SLOW"
    lvcreate -qy -Zn -L "$4" -n data lab "$BISECTPERF_DISK_SLOW"
    lvcreate -qy --type cache-pool -L "$2" --poolmetadatasize "$3" --poolmetadataspare n \
        --chunksize 64k -n pool lab "$BISECTPERF_DISK_FAST"
    lvconvert -qy --type cache --cachepool lab/pool --cachemode writeback --cachepolicy smq lab/data
    ;;
mount)
    # Without the features that mkfs.ext4 has gained since these kernels.
    mkfs.ext4 -q -O ^metadata_csum_seed,^orphan_file -E lazy_itable_init=0,lazy_journal_init=0 $volume
    mkdir -p /mnt/cached
    mount $volume /mnt/cached
    ;;
fill) # SECONDS: crowd the cache with the half of the volume that the job never reads
    fio --name=junk --filename=$volume --ioengine=libaio --direct=1 --iodepth=8 --rw=randread --bs=4k \
        --offset=50% --runtime="$2" --time_based > /dev/null
    ;;
count)
    read_hits_and_misses > /run/before
    ;;
hit-rate) # in percent, since `count`
    echo "$(cat /run/before) $(read_hits_and_misses)" | awk '{ print 100 * ($3 - $1) / ($3 - $1 + $4 - $2) }'
    ;;
esac
